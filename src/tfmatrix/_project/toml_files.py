"""pyproject.toml, Pipfile, and the lock files of Poetry, uv and Pipenv."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from tfmatrix._compat.packages import package_facts
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.streams import read_text
from tfmatrix._project.requirements import (
    MAX_BYTES,
    Mention,
    ProjectRequirements,
    git_line,
    local_folder,
    without_old_spellings,
)
from tfmatrix._project.sources import place_in_words


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES:,} bytes.")
    return tomllib.loads(read_text(path).replace("\xa0", " "))  # as text from a web page has them


def _gap(low: Any, high: Any) -> list[str] | None:
    """Return what lies between two of Poetry's ranges, if it is a few whole major or minor releases."""
    if low.include_max or not high.include_min or low.max.patch or high.min.patch:
        return None
    (major, minor), end = ((one.major, one.minor or 0) for one in (low.max, high.min))
    if (minor and major != end[0]) or end[0] - major + end[1] > 100:
        return None
    return [*(f"!={one}.*" for one in range(major, end[0])), *(f"!={end[0]}.{one}.*" for one in range(minor, end[1]))]


def poetry_specifiers(text: str, releases: Iterable[str] = ()) -> tuple[str, bool]:
    """Convert Poetry's range to PEP 440, and say whether that allows the same versions.

    PEP 440 has no "or", so the releases between two ranges are excluded by name.

    Where they cannot be named, it keeps the newest alternative. `releases` are all that there are, if that is known.
    """
    from poetry.core.constraints.version import Version, VersionUnion, parse_constraint  # slow to import

    constraint = parse_constraint(without_old_spellings(text.strip()) or "*")
    written = str(constraint)
    if written == "*":
        return "", True
    if "||" not in written or not isinstance(constraint, VersionUnion):
        if written[0] not in "<>=!~":
            written = f"=={written}"
        return written, True
    first = constraint.ranges[0]
    last = constraint.ranges[-1]
    gaps = [_gap(*pair) for pair in pairwise(constraint.ranges)]
    if None in gaps:
        inside = [
            one
            for one in map(Version.parse, releases)
            if (not first.min or one > first.min) and (not last.max or one < last.max)
        ]
        if not inside:
            return poetry_specifiers(str(last))[0], False
        gaps = [[f"!={one}" for one in inside if not constraint.allows(one)]]
    low = []
    if first.min:
        low = [f">={first.min}" if first.include_min else f">{first.min}"]
    high = []
    if last.max:
        high = [f"<={last.max}" if last.include_max else f"<{last.max}"]
    return ",".join([*low, *high, *(one for gap in gaps for one in gap or ())]), True


def _specifiers_of(declared: ProjectRequirements, name: str, text: str) -> str:
    is_tensorflow = canonicalize_name(name) in package_facts()["tensorflow"]
    specifiers, same = poetry_specifiers(text, TABLES.known["tensorflow"] if is_tensorflow else ())
    if not same and name != "python":  # its other alternative is Python 2, or another that no image has
        declared.swaps[f"{name} {text}"] = f"{name}{specifiers}"
    return specifiers


def _set_index(declared: ProjectRequirements, name: str, index: str, indexes: Mapping[str, str]) -> None:
    if index in indexes:
        declared.sources.set_index_of(name, indexes[index])
    elif index.lower() != "pypi":
        declared.sources.add_elsewhere(name, f"the index {index[:40]!r}, whose address the files do not give")


def _by_name(indexes: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    return {one["name"]: one["url"] for one in indexes if "name" in one and "url" in one}


def _add_table(
    declared: ProjectRequirements,
    table: Mapping[str, Any],
    path: Path,
    indexes: Mapping[str, str],
    *,
    constraint: bool = False,
) -> Iterator[Mention]:
    """Add packages as Poetry and Pipenv write them: a version, or a table with a version, a git address or a path."""
    for name, value in table.items():
        alternatives = value if isinstance(value, list) else [value]
        for entry in alternatives:
            if not isinstance(entry, dict):
                entry = {"version": entry}
            extras = entry.get("extras", ())
            markers = [
                entry.get("markers", ""),
                *(f"{k} {entry[k]}" for k in ("sys_platform", "os_name", "platform_system") if k in entry),
            ]
            if "platform" in entry:
                markers.append(f'sys_platform == "{entry["platform"]}"')
            bounds = poetry_specifiers(entry.get("python", "*"))[0].split(",")
            markers += [
                'python_full_version {} "{}"'.format(*re.findall(r"^[<>=!~]+|\d.*", one)) for one in bounds if one
            ]
            marker = " and ".join(f"({one})" for one in markers if one)
            if "git" in entry:
                revision = next((f"@{entry[key]}" for key in ("ref", "rev", "tag", "branch") if key in entry), "")
                declared.git.append(
                    git_line(f"{entry['git']}{revision}#subdirectory={entry.get('subdirectory', '')}", name, extras)
                )
            elif folder := local_folder(entry.get("path") or entry.get("file") or "\0", path.parent):
                yield Mention(folder, tuple(extras))
            elif "path" in entry:
                declared.sources.add_elsewhere(name, place_in_words(entry["path"]))
            else:
                index = entry.get("index") or entry.get("source")
                if index:
                    _set_index(declared, name, index, indexes)
                declared.sources.add_hashes(name, str(entry.get("version", "")), entry.get("hashes", ()))
                address = entry.get("url") or entry.get("file")
                if address:
                    wanted = f" @ {address} "
                else:
                    wanted = _specifiers_of(declared, name, str(entry.get("version", "*")))
                text = f"{name}[{','.join(extras)}]{wanted}" + (f"; {marker}" if marker else "")
                declared.add_each([text], path, constraint=constraint)


def _indexes_of(declared: ProjectRequirements, tools: Mapping[str, Any]) -> dict[str, str]:
    """Return the indexes of Poetry, uv and PDM by name. An explicit index is only for the packages that name it."""
    uv = tools.get("uv", {})
    listed = [*tools.get("poetry", {}).get("source", ()), *uv.get("index", ()), *tools.get("pdm", {}).get("source", ())]
    for settings in (uv, uv.get("pip", {})):
        listed += [{"url": url} for url in settings.get("extra-index-url", ())]
        if "index-url" in settings:
            listed.append({"url": settings["index-url"], "default": True})
    for one in listed:
        if "url" in one and not one.get("explicit") and one.get("priority") != "explicit":
            declared.sources.add_index(
                one["url"], replaces_pypi=bool(one.get("default")) or one.get("priority") == "default"
            )
    return _by_name(listed)


def _workspace_member(name: str, path: Path) -> Path | None:
    """Find the directory of a package in uv's workspace. uv's workspace may have its root in any folder above."""
    for root in (file for folder in path.resolve().parents if (file := folder / "pyproject.toml").is_file()):
        patterns = read_toml(root).get("tool", {}).get("uv", {}).get("workspace", {}).get("members", ())
        members = (
            file
            for pattern in patterns
            if not pattern.startswith("/")
            for file in root.parent.glob(f"{pattern}/pyproject.toml")
        )
        for file in (root, *members):
            if canonicalize_name(read_toml(file).get("project", {}).get("name", "")) == name:
                return file.parent
    return None


def _add_dependencies(
    declared: ProjectRequirements,
    texts: Iterable[str],
    uv_sources: Mapping[str, Any],
    path: Path,
    indexes: Mapping[str, str],
) -> Iterator[Mention]:
    """Add PEP 621's dependencies.

    uv's table may give a package another source, even one that only a dependency asks for.
    """
    sources = {canonicalize_name(name): one if isinstance(one, list) else [one] for name, one in uv_sources.items()}
    for name, entries in sources.items():
        for index in filter(None, (entry.get("index") for entry in entries)):
            _set_index(declared, name, index, indexes)
    for text in texts:
        name = canonicalize_name(re.split(r"[^\w.-]", text.strip())[0])
        extras = tuple(re.findall(r"[\w-]+", "".join(re.findall(r"^[\w. -]+\[(.*?)]", text))))
        entry = next((one for one in sources.get(name, ()) if "index" not in one), None)
        folder = local_folder(text.partition("@")[2].partition(";")[0].strip() or "\0", path.parent)
        if folder:
            yield Mention(folder, extras)
        elif not entry:
            declared.add_each([text], path)
        elif not entry.get("workspace"):
            yield from _add_table(declared, {name: {**entry, "extras": extras}}, path, indexes)
        elif member := _workspace_member(name, path):
            yield Mention(member, extras)
        else:
            declared.sources.add_elsewhere(name, "a workspace that has no such member")


def read_pyproject(declared: ProjectRequirements, path: Path, extras: tuple[str, ...]) -> list[Mention]:
    data = read_toml(path)
    project = data.get("project", {})
    tools = data.get("tool", {})
    poetry = tools.get("poetry", {})
    optional = project.get("optional-dependencies", {})
    if "requires-python" in project:
        declared.pythons.append(project["requires-python"])

    indexes = _indexes_of(declared, tools)
    for place in tools.get("uv", {}).get("find-links", ()):
        declared.sources.add_links(place, path.parent)
    optional = {canonicalize_name(extra): texts for extra, texts in optional.items()}
    wanted = [
        *project.get("dependencies", ()),
        *(text for extra in extras for text in optional.get(canonicalize_name(extra), ())),
    ]
    mentions = list(_add_dependencies(declared, wanted, tools.get("uv", {}).get("sources", {}), path, indexes))
    in_extras = {name for extra in extras for name in poetry.get("extras", {}).get(extra, ())}
    table = poetry.get("dependencies", {})
    left = {
        name: one
        for name, one in table.items()
        if isinstance(one, dict) and one.get("optional") and name not in in_extras
    }
    mentions += _add_table(declared, {name: one for name, one in table.items() if name not in left}, path, indexes)

    groups = [*optional.values(), *data.get("dependency-groups", {}).values()]
    others = ProjectRequirements()
    for one in (
        left,
        poetry.get("dev-dependencies", {}),
        *(g.get("dependencies", {}) for g in poetry.get("group", {}).values()),
    ):
        list(_add_table(others, one, path, indexes))
    declared.add_optional([*(text for group in groups for text in group), *others.tensorflow], path)
    declared.note_optional(others)
    for name in tools.get("uv", {}).get("sources", ()):
        declared.optional.pop(canonicalize_name(name), None)
    listed = tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file", [])
    return mentions + [Mention(path.parent / name) for name in ([listed] if isinstance(listed, str) else listed)]


def _pipenv_indexes(declared: ProjectRequirements, listed: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Return Pipenv's indexes by name. The first is for every package that names none. An older Pipenv searched all."""
    for position, one in enumerate(listed):
        declared.sources.add_index(one["url"], replaces_pypi=not position)
    return _by_name(listed)


def read_pipfile(declared: ProjectRequirements, path: Path) -> list[Mention]:
    data = read_toml(path)
    declared.pythons += [
        f"=={version}" for key, version in data.get("requires", {}).items() if key.startswith("python")
    ]
    return list(
        _add_table(
            declared,
            {**data.get("dev-packages", {}), **data.get("packages", {})},
            path,
            _pipenv_indexes(declared, data.get("source", ())),
        )
    )


def _with_manifest(path: Path, name: str) -> list[Mention]:
    if not path.with_name(name).is_file():
        return []
    return [Mention(path.with_name(name))]


def read_pipfile_lock(declared: ProjectRequirements, path: Path) -> list[Mention]:
    """Read Pipfile.lock. Beside its Pipfile, a lock file only fixes versions. Alone, it also says what to install."""
    data = json.loads(read_text(path))
    manifest = _with_manifest(path, "Pipfile")
    declared.pythons += [f"=={version}" for version in data.get("_meta", {}).get("requires", {}).values()]
    packages = {**data.get("develop", {}), **data["default"]}
    indexes = _pipenv_indexes(declared, data.get("_meta", {}).get("sources", ()))
    return [*_add_table(declared, packages, path, indexes, constraint=bool(manifest)), *manifest]


def read_package_lock(declared: ProjectRequirements, path: Path) -> list[Mention]:
    """Read poetry.lock or uv.lock.

    Beside its pyproject.toml, it only fixes versions. Alone, it also says what to install.
    """
    data = read_toml(path)
    manifest = _with_manifest(path, "pyproject.toml")
    packages = data["package"]
    files_of_old_poetry = data.get("metadata", {}).get("files", {})
    counts = Counter(package["name"] for package in packages)
    folders = []
    for package in packages:
        name = package["name"]
        source = package.get("source", {})
        markers = package.get("resolution-markers") or [package.get("markers")]
        marker = " or ".join(f"({one})" for one in markers if isinstance(one, str) and "extra" not in one)
        files = [
            *package.get("files", files_of_old_poetry.get(name, ())),
            *package.get("wheels", ()),
            package.get("sdist", {}),
        ]
        declared.sources.add_hashes(name, package.get("version", ""), (file.get("hash", "") for file in files))
        index = source.get("registry") or (source.get("type") == "legacy" and source["url"])
        if index:
            declared.sources.set_index_of(name, index)
        elif place := source.get("type") != "git" and next(
            (source[key] for key in ("url", "path", "directory", "editable") if key in source), ""
        ):
            folder = local_folder(place, path.parent)
            if not folder:
                declared.sources.add_elsewhere(name, place_in_words(place))
            elif folder.resolve() != path.parent.resolve():
                folders.append(Mention(folder))
        if source.get("type") == "git":
            folder = source.get("subdirectory", "")
            declared.git.append(git_line(f"{source['url']}@{source['resolved_reference']}#subdirectory={folder}", name))
        elif "git" in source:
            url, query, commit = re.split(
                r"[?#]", source["git"] if "?" in source["git"] else source["git"].replace("#", "?#")
            )
            declared.git.append(git_line(f"{url}@{commit}#{query}", name))
        elif (not source or "registry" in source or source.get("type") == "legacy") and (counts[name] == 1 or marker):
            text = f"{name}=={package['version']}" + (f"; {marker}" if marker else "")
            declared.add_each([text], path, constraint=bool(manifest), incidental=True)
    return manifest + folders * (not manifest)
