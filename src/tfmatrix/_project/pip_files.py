"""Requirements files, read by pip's own parser, and the lists that people save under that name."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from tfmatrix._core.streams import read_text
from tfmatrix._project.conda_files import add_conda_spec
from tfmatrix._project.requirements import Mention, ProjectRequirements, git_line, local_folder, without_old_spellings
from tfmatrix._project.sources import place_in_words

_FREEZE_LINES = 15
_MAX_LINES = 10_000
_MAX_WORDS = 200_000
_HEADING = re.compile(r"Package\s+Version.*|-+(\s+-+)+|@EXPLICIT|```\w*")
_LISTED = re.compile(r"([A-Za-z_][\w.-]*)\s+\(?(\d[\w.+!]*)\)?(?:\s+(\S+).*)?")
"""A row of `pip list` or of `conda list`."""
PIP_INSTALL = re.compile(r"(?:[!%$] ?|sudo )?(?:python3? -m )?pip3? (?:-q+ )?install (.*)")
HARMLESS_OPTION = re.compile(r"-[qU]+|--(upgrade|user|quiet|no-cache-dir|force-reinstall|pre)")
_GITHUB_ARCHIVE = re.compile(
    r"(https://github\.com/[\w.-]+/[\w.-]+)/(?:archive|zipball|tarball)/(?:refs/\w+/)?(.+?)(?:\.zip|\.tar\.gz)?(#.*)?"
)


def _add_other_line(declared: ProjectRequirements, line: str) -> None:
    """Handle a line that pip would refuse."""
    listed = _LISTED.fullmatch(line)
    if _HEADING.fullmatch(line):
        return None
    if listed and listed[3] and "/" not in listed[3]:
        line = "=".join(listed.groups())
    elif listed:
        return declared.add(f"{listed[1]}=={listed[2]}", incidental=True)
    pypi = re.fullmatch(r"([\w.-]+)=([^=]+)=pypi_0", line)
    if pypi:
        return declared.add(f"{pypi[1]}=={pypi[2]}", incidental=True)
    if re.fullmatch(r"[\w.-]+ ?= ?[\w.*+!]+(=\S+)?", line):
        return add_conda_spec(declared, line.replace(" ", ""))
    command = PIP_INSTALL.match(line)
    if command:
        words = shlex.split(command[1])
        option = next((word for word in words if word.startswith("-") and not HARMLESS_OPTION.fullmatch(word)), "")
        if option:
            raise ValueError(f"put {option.partition('=')[0][:30]} on a line of its own, and each package on another.")
        for word in (word for word in words if not word.startswith("-")):
            egg = re.fullmatch(r"git\+.*#egg=([\w.-]+)", word)
            declared.add(f"{egg[1]} @ {word}" if egg else word)
        return None
    return declared.add(line)


def _add_link(declared: ProjectRequirements, line: Any, folder: Path) -> Iterator[Mention]:
    url = line.link.url
    name = line.req.name if line.req else ""
    extras = tuple(line.extras or re.findall(r"[\w-]+", "".join(re.findall(r"\[(.*)]\s*(?:;.*)?$", line.line))))
    if re.match(r"git(\+|://|@)", url) and not line.marker:
        declared.git.append(git_line(url, name, line.extras))
    elif archive := _GITHUB_ARCHIVE.fullmatch(url):
        declared.git.append(git_line(f"{archive[1]}@{archive[2]}{archive[3] or ''}", name, line.extras))
    elif url.endswith((".conda", ".tar.bz2")) and "conda" in url:
        add_conda_spec(declared, url)
    elif url.partition("#")[0].endswith(".whl") and "tensorflow" in name:
        wheel = parse_wheel_filename(url.partition("#")[0].rpartition("/")[2])
        declared.add(f"{wheel[0]}=={wheel[1]}")
        declared.swaps[f"a wheel from {place_in_words(url)}"] = "the official TensorFlow"
    elif url.startswith("file:") and (local := local_folder(url, folder)):
        yield Mention(local, extras)
    elif name and "://" not in url and not (folder / url).is_dir():
        declared.sources.add_elsewhere(name, place_in_words(url))
    elif name and "://" in url:
        declared.add(
            f"{name} @ {url}" + (f" ; {line.marker}" if line.marker else ""), incidental=url.startswith("file:")
        )
    elif "://" in url or not (folder / url.removeprefix("file:")).is_dir():
        declared.leave_out(
            re.sub(r"[?#].*", "", url).rpartition("/")[2][:80], "they are neither in an index nor folders here"
        )
    else:
        yield Mention(folder / url.removeprefix("file:"), extras)


def _as_pip_takes_it(line: str) -> str:
    """Remove a list's bullet, and write a path as Linux has it."""
    line = re.sub(r"^\s*[-*\u2022]\s+(?=\w)", "", without_old_spellings(line))
    if re.match(r"\s*(-[rce]|--(requirement|constraint|editable)|\.)", line):
        return re.sub(r"\\(?=[\w.])", "/", line)
    return line


def _parse(lines: Sequence[str]) -> Any:
    from pip_requirements_parser import RequirementsFile  # slow to import

    statements = sum(bool(line.strip()) and not line.lstrip().startswith("--hash") for line in lines)
    if statements > _MAX_LINES or sum(len(re.findall(r"[\w.]+", line)) for line in lines) > _MAX_WORDS:
        raise ValueError(f"it has over {_MAX_LINES:,} lines or {_MAX_WORDS:,} words.")
    with TemporaryDirectory(prefix="tfmatrix-") as folder:
        Path(folder, "lines").write_text("\n".join(map(_as_pip_takes_it, lines)), encoding="utf-8-sig")
        return RequirementsFile.from_file(f"{folder}/lines", include_nested=False)


def _add_all(
    declared: ProjectRequirements, parsed: Any, path: Path, constraint: bool, numbered: bool
) -> Iterator[Mention]:
    pinned = [line for line in parsed.requirements if line.is_pinned or line.link]
    freeze = len(pinned) >= max(_FREEZE_LINES, 0.9 * len(parsed.requirements))
    for line in sorted([*parsed.requirements, *parsed.invalid_lines], key=lambda line: line.line_number):
        try:
            if hasattr(line, "error_message"):
                _add_other_line(declared, " ".join(line.line.split()))
            elif line.link:
                yield from _add_link(declared, line, path.parent)
            else:
                declared.sources.add_hashes(line.req.name, str(line.req.specifier), line.hash_options)
                text = f"{line.req.name}[{','.join(sorted(line.extras))}]{line.req.specifier}"
                declared.add(
                    text + (f"; {line.marker}" if line.marker else ""), constraint=constraint, incidental=freeze
                )
        except (ValueError, InvalidWheelFilename) as error:
            declared.problems.append(f"{path}{f':{line.line_number}' if numbered else ''}: {error}")
    for line in parsed.options:
        for kind, values in line.options.items():
            if kind in ("requirements", "constraints") and not any("://" in value for value in values):
                yield from (Mention(path.parent / value, (), constraint or kind == "constraints") for value in values)
            elif kind in ("requirements", "constraints"):
                declared.problems.append(
                    f"{path}: it names a file by its address. Save that file here, and name the copy."
                )
            elif kind in ("index_url", "extra_index_urls"):
                for url in [values] if isinstance(values, str) else values:
                    declared.sources.add_index(url, replaces_pypi=kind == "index_url")
            elif kind == "find_links":
                for place in values:
                    declared.sources.add_links(place, path.parent)
            else:
                declared.leave_out(line.line.split()[0].partition("=")[0][:20], "they are pip's options")


def read_pip_file(declared: ProjectRequirements, path: Path, constraint: bool) -> list[Mention]:
    return list(_add_all(declared, _parse(read_text(path).splitlines()), path, constraint, numbered=True))


def read_pip_lines(declared: ProjectRequirements, lines: Sequence[str], path: Path) -> list[Mention]:
    """Read the lines of a requirements file that stand in the file `path`."""
    if not lines:
        return []
    return list(_add_all(declared, _parse(lines), path, False, numbered=False))
