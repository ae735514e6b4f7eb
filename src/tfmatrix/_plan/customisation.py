"""Read what a team adds to its images: packages, tests, files and a template."""

import os
import re
from collections.abc import Callable, Iterator
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from tfmatrix._compat.packages import name_of
from tfmatrix._core.cells import Customisation, UserTest
from tfmatrix._core.pins import DEBIAN_NAME
from tfmatrix._plan.document import Document, Location, entries, texts
from tfmatrix._plan.image_settings import read_labels, read_variables
from tfmatrix._project.dependency_files import is_package, read_requirements
from tfmatrix._project.requirements import Mention, ProjectRequirements, git_line, parse_requirement
from tfmatrix._project.weigh_metadata import let_files_lead

MAX_FILES = 10_000
MAX_FILE_BYTES = 100_000_000
MAX_FOLDER_DEPTH = 50
MAX_COMMAND = 30_000

_T = TypeVar("_T")


def _deb(text: str) -> str:
    if not re.fullmatch(rf"{DEBIAN_NAME}(=[0-9][A-Za-z0-9.+:~-]*)?", text):
        hint = ""
        if re.search("[, ]", text):
            hint = " Put several in brackets: [a, b]."
        raise ValueError(f"{text[:80]!r} is not the name of a package, with or without =VERSION.{hint}")
    return text


def _existing(folder: Path, text: str) -> Path:
    if not (text.isprintable() and os.access(folder / text, os.R_OK)):
        raise ValueError(f"there is no {text[:200]!r} to read in {folder.resolve()}.")
    return folder / text


def _under(path: Path, folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files under a path, following links.

    Hidden files are left out, because that is where secrets are kept.
    """
    name = repr(str(path.relative_to(folder))[:200])
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(folder.resolve()):
        raise ValueError(f"{name} is a link that leads out of {folder.resolve()}; copy what it leads to.")
    if real in above or len(above) > MAX_FOLDER_DEPTH:
        raise ValueError(f"{name} is a link to a folder that it is in, or is over {MAX_FOLDER_DEPTH} folders deep.")
    if not os.access(path, os.R_OK | os.X_OK * os.path.isdir(path)):  # noqa: PTH112 - it gives False where Path raises
        raise ValueError(f"{name} cannot be read, or is a link to nothing.")
    yield path
    if path.is_dir():
        for inner in sorted(path.iterdir()):
            if not inner.name.startswith((".", "__pycache__")):
                yield from _under(inner, folder, (*above, real))


def _files(folder: Path, text: str) -> list[tuple[str, Path]]:
    if Path(text).is_absolute() or ".." in Path(text).parts or Path(text).parts in ((), ("build",)):
        raise ValueError("`files` names files and folders inside the matrix file's folder, other than build.")
    found = list(islice(_under(_existing(folder, text), folder), MAX_FILES + 1))
    if len(found) > MAX_FILES or sum(path.stat().st_size for path in found) > MAX_FILE_BYTES:
        raise ValueError(f"{text[:200]!r} has over {MAX_FILES:,} files or {MAX_FILE_BYTES:,} bytes.")
    return [(path.relative_to(folder).as_posix(), path) for path in found if path.is_file()]


def _tests(document: Document, value: Any, location: Location) -> Iterator[UserTest]:
    for entry, where in entries(value, location):
        if isinstance(entry, dict):
            test = entry
        else:
            test = {"run": entry}
        command = test.get("run")
        if isinstance(command, str):
            if "\0" in command or len(command) > MAX_COMMAND:
                document.complain(
                    where, f"a command is text of at most {MAX_COMMAND:,} characters; run a file instead."
                )
            name = str(test.get("name") or " ".join(command.split())[:60])
            yield UserTest(name, command, test.get("needs-gpu") is True)


def _day(text: str) -> str:
    try:
        return date.fromisoformat(text[:10]).isoformat()
    except ValueError:
        raise ValueError(f"{text[:80]!r} is not a date such as 2021-11-01.") from None


def _pip_entry(declared: ProjectRequirements, folder: Path, text: str) -> str | None:
    """Return a requirement as it is written. A git address or a package's directory is added to `declared` instead."""
    whole = re.fullmatch(r"(?:-e +)?(\..*)()", text)
    is_folder = whole and os.path.isdir(folder / whole[1])  # noqa: PTH112 - it gives False where Path raises
    if is_folder:
        place = whole
    else:
        place = re.fullmatch(r"(?:-e +)?(\..*?)(?:\[([\w, -]*)])?", text)
    if place:
        if not is_package(_existing(folder, place[1])):
            raise ValueError(f"{place[1][:200]!r} has no setup.py or pyproject.toml to install it with.")
        read_requirements([Mention(folder / place[1], tuple(re.findall(r"[\w-]+", place[2] or "")))], declared)
    elif git := re.fullmatch(r"(?:-e +)?(?:([\w.-]+) *@ *)?(git\+\S+)", text):
        declared.git.append(git_line(git[2], git[1] or "".join(re.findall(r"egg=([\w.-]+)", git[2])[:1])))
    elif text.startswith("-"):
        raise ValueError(
            "`pip` takes no options. Name a file under `requirements`, and an index in PIP_EXTRA_INDEX_URL."
        )
    elif re.search("[@/]", text):
        raise ValueError("a package from this address cannot be locked; use an index, a git+ address or a ./folder.")
    else:
        return str(parse_requirement(text))
    return None


def _optional(text: str) -> str:
    requirement = parse_requirement(text)
    if requirement.url:
        raise ValueError("`optional` takes packages of the index. Put this one under `pip`.")
    return str(requirement)


def read_customisation(
    document: Document, mapping: dict[str, Any], location: Location, inherited: Customisation
) -> tuple[Customisation, ProjectRequirements]:
    """Read what a mapping adds to a cell, including all that its dependency files say.

    `inherited` is what the top of the matrix file gives every cell.
    """
    folder = document.path.parent
    declared = ProjectRequirements(document.path.parent)

    def each(key: str, read: Callable[[str], _T]) -> Iterator[_T]:
        for text, where in texts(mapping.get(key), (*location, key)):
            try:
                yield read(text)
            except ValueError as error:
                document.complain(where, str(error))

    pip = list(filter(None, each("pip", lambda text: _pip_entry(declared, folder, text))))
    read_requirements(each("requirements", lambda text: Mention(_existing(folder, text))), declared)
    mode = Customisation(as_of=next(each("as-of", _day), ""), best_effort=mapping.get("best-effort"))
    if (inherited + mode).is_best_effort:
        let_files_lead(declared)
    for problem in declared.problems:
        document.complain((*location, "requirements"), problem)
    customisation = Customisation(
        pip=(*pip, *declared.requirements),
        optional=tuple(each("optional", _optional)),
        apt=tuple(each("apt", _deb)),
        tests=tuple(_tests(document, mapping.get("tests"), (*location, "tests"))),
        files=tuple(file for files in each("files", lambda text: _files(folder, text)) for file in files),
        template=next(each("template", lambda text: _existing(folder, text)), None),
        env=read_variables(document, mapping.get("env"), (*location, "env")),
        labels=read_labels(document, mapping.get("labels"), (*location, "labels")),
        user=str(mapping.get("user", "")),
        as_of=mode.as_of,
        best_effort=mode.best_effort,
        constraints=tuple(declared.constraints),
        skip=tuple(each("skip", lambda text: name_of(str(parse_requirement(text))))),
        git=tuple(declared.git),
        folders=tuple(path.resolve() for path in declared.folders),
        incidental=tuple(declared.incidental),
        tensorflow=tuple(declared.tensorflow),
        origins=declared.origins,
    )
    return customisation, declared
