"""Where tfmatrix's own files are."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
DATA = PACKAGE / "data"
DOCKERFILES = PACKAGE / "dockerfiles" if (PACKAGE / "dockerfiles").is_dir() else PACKAGE.parents[1] / "dockerfiles"
"""Inside the package when it was installed from a wheel; at the top of the checkout otherwise."""


def cache_folder() -> Path:
    """Return the cache directory that all of a user's projects share."""
    from platformdirs import user_cache_path  # `plan` does not need it

    return user_cache_path("tfmatrix")


def prefixes_root() -> Path:
    """Return the directory of all prefixes. Their shared packages are in it too, so that hard links can join them."""
    return Path(os.environ.get("TFMATRIX_FOLDERS") or cache_folder() / "folders").resolve()


def runnable_temp_folder() -> Path:
    """Return a directory for temporary programs and libraries.

    Many clusters mount /tmp so that nothing in it can run.
    """
    import tempfile

    usual = Path(tempfile.gettempdir())
    for folder in (usual, prefixes_root() / ".tmp", cache_folder() / "tmp"):
        folder.mkdir(parents=True, exist_ok=True)
        if not os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0):
            return folder
    return usual
