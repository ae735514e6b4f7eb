"""Suit an image's Python to a user who has no rights, no name or no writable disk. Python 3.6 and later run this."""

import os
import site
import sys

_USERS_PACKAGES = "/opt/python-users"
_KERNEL_CACHE = "/var/cache/cuda"


def _own_folder(path: str) -> bool:
    """Make a private folder, and return whether it is this user's. Others can write to the folder that it is in."""
    try:
        os.makedirs(path, 0o700, exist_ok=True)
        return os.lstat(path).st_uid == os.geteuid() and os.access(path, os.W_OK)
    except OSError:
        return False


def _name_the_user() -> None:
    """Give a name to a user who has only a number. `getpass.getuser()` would raise, and many packages call it."""
    import pwd

    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        os.environ.setdefault("USER", "user{}".format(os.getuid()))


def _let_pip_install() -> None:
    """Give a user who is not root a place for packages.

    That is not ~/.local, because Apptainer mounts the host's home folder, whose packages would replace the image's.
    """
    base = "{}/{}".format(_USERS_PACKAGES, os.geteuid())
    if os.environ.get("PYTHONUSERBASE", base) != base or not _own_folder(base):
        return
    packages = "{}/lib/python{}.{}/site-packages".format(base, *sys.version_info[:2])
    if not _own_folder(packages):
        return
    os.environ["PYTHONUSERBASE"] = base
    site.USER_BASE = base
    site.USER_SITE = packages
    site.ENABLE_USER_SITE = True
    if packages not in sys.path:
        sys.path.insert(sys.path.index(os.path.dirname(__file__)), packages)
        site.addsitedir(packages)


def _move_the_kernel_cache() -> None:
    """Find a place for the driver's compiled kernels if the image is read-only."""
    in_tmp = "{}/cuda-cache-{}".format(os.environ.get("TMPDIR") or "/tmp", os.geteuid())
    for folder in (os.path.expanduser("~/.nv/ComputeCache"), in_tmp):
        if os.path.isabs(folder) and _own_folder(folder):
            os.environ["CUDA_CACHE_PATH"] = folder
            return


def start() -> None:
    _name_the_user()
    is_the_images_python = sys.prefix == sys.base_prefix and not sys.flags.isolated
    if os.geteuid() != 0 and is_the_images_python:
        _let_pip_install()
    if os.environ.get("CUDA_CACHE_PATH") == _KERNEL_CACHE and not os.access(_KERNEL_CACHE, os.W_OK):
        _move_the_kernel_cache()
