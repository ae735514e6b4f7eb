"""conda's environment.yml, and its lines wherever they are found. Its Python packages are taken from PyPI."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import yaml
from packaging.utils import canonicalize_name

from tfmatrix._compat.packages import is_among, is_well_known, package_facts
from tfmatrix._core.public_indexes import is_pypi
from tfmatrix._core.streams import read_text
from tfmatrix._project.requirements import ProjectRequirements

_MAX_ENTRIES = 10_000
_MAX_BYTES = 400_000
_USUAL_CHANNELS = re.compile(
    r"(pkgs/)?(conda-forge|defaults|nodefaults|main|free|r|msys2|anaconda|bioconda|nvidia|pytorch|intel|rapidsai|apple)(/.*)?"
)


def _is_usual_channel(channel: str) -> bool:
    """Return whether a channel's packages are open-source projects that have the same names on PyPI."""
    address = urlsplit(channel)
    if not address.hostname:
        return bool(_USUAL_CHANNELS.fullmatch(channel))
    is_public = is_pypi(channel) or re.fullmatch(r"(conda|repo)\.(anaconda\.(org|com)|continuum\.io)", address.hostname)
    return bool(is_public and _USUAL_CHANNELS.fullmatch(re.sub(r"^/(anaconda/(?=.+))?(cloud/)?", "", address.path)))


def _shown(channel: str) -> str:
    if urlsplit(channel).hostname:
        return f"on {urlsplit(channel).hostname}"
    return repr(channel[:60])


def _not_installed() -> list[str]:
    return [pattern for patterns in package_facts()["set_aside"].values() for pattern in patterns]


def add_conda_spec(declared: ProjectRequirements, text: str, other_channel: str = "") -> None:
    """Add one package of a conda file. `other_channel` is a channel of its file that is not a usual one."""
    from rattler import MatchSpec  # slow to import
    from rattler.exceptions import InvalidMatchSpecError

    try:
        spec = MatchSpec(re.sub(r"^https?://.*/([^/]+)-([^-]+)-([^-]+)\.(?:conda|tar\.bz2)(#.*)?$", r"\1=\2=\3", text))
    except InvalidMatchSpecError:
        raise ValueError(f"{text.rpartition('/')[2][:80]!r} is not a conda package, such as numpy=1.19.") from None
    facts = package_facts()
    written = spec.name.normalized or ""
    own = ("_" if written.startswith("_") else "") + canonicalize_name(written)
    build = str(spec.build or "")
    name = facts["conda_names"].get(own, own)
    says_python = name != own or own in ("python", *facts["tensorflow"]) or is_among(own, facts["set_aside"]["cuda"])
    built_otherwise = re.match(r"h[0-9a-f]{7}_", build)  # a Python package's build starts with py
    if not says_python and (built_otherwise or is_among(own, facts["conda_not_python"])):
        return declared.leave_out(written, "they are conda's own programs and libraries")
    if "::" in text:
        channel = text.partition("::")[0]
    else:
        channel = ""
        if "://" in text:
            channel = text.rsplit("/", 2)[0]
    if channel and not _is_usual_channel(channel):
        if not is_well_known(name):
            return declared.sources.add_elsewhere(name, f"the conda channel {_shown(channel)}")
        declared.swaps[f"{written} from the conda channel {_shown(channel)}"] = f"PyPI's {name}"
    elif other_channel and not is_well_known(name) and name != "python" and not is_among(name, _not_installed()):
        return declared.sources.add_elsewhere(name, f"a conda channel, which may be {_shown(other_channel)}")
    versions = str(spec.version or "*")
    if versions == "*" or "|" in versions:
        bounds = []
    else:
        bounds = versions.split(",")
    # On PyPI, OpenCV's versions have a fourth part.
    if name == "opencv-python":
        whole = r"==\1.*"
    else:
        whole = r"==\1"
    bounds = [re.sub(r"^(?:==)?(\d+\.\d+\.\d+)(\.\*)?$", whole, bound) for bound in bounds]
    specifiers = ",".join(re.sub(r"_\w+$", "", bound if bound[0] in "<>=!~" else f"=={bound}") for bound in bounds)
    return declared.add(name + specifiers, incidental=True)


def _texts(entries: object) -> list[str]:
    """Return the entries that are text.

    Nested aliases can stand for billions of values, so nothing else is ever turned into text.
    """
    if not isinstance(entries, list) or not all(isinstance(entry, str) and len(entry) < 2000 for entry in entries):
        raise ValueError("its channels, its dependencies and those under `pip` must be lists of plain lines.")
    return entries


def read_environment(declared: ProjectRequirements, path: Path) -> list[str]:
    """Read a conda environment file. Return the lines of its `pip` section, which are those of a requirements file."""
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"it is over {_MAX_BYTES:,} bytes.")
    data = yaml.load(read_text(path).replace("\xa0", " "), yaml.BaseLoader)
    if not isinstance(data, dict) or not isinstance(data.get("dependencies"), list):
        raise ValueError("it has no list of `dependencies`, as conda's environment file has.")
    channels = _texts(data.get("channels") or [])
    private = next((one for one in channels if "/" in one and not _is_usual_channel(one)), "")
    for channel in (one for one in channels if not _is_usual_channel(one) and one != private):
        declared.leave_out(_shown(channel), "they are conda channels, and Python packages are taken from PyPI")
    pip_lines: list[str] = []
    for entry in data["dependencies"]:
        if isinstance(entry, dict):
            pip_lines += _texts(entry.get("pip") or [])
        else:
            add_conda_spec(declared, _texts([entry])[0], private)
        if max(len(pip_lines), len(data["dependencies"])) > _MAX_ENTRIES:
            raise ValueError(f"it has over {_MAX_ENTRIES:,} entries.")
    return pip_lines
