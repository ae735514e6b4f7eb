"""Read any kind of dependency file, by its name, and the files and folders that it names."""

import configparser
import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import yaml
from packaging.utils import canonicalize_name

from tfmatrix._core.streams import read_text
from tfmatrix._project.conda_files import read_environment
from tfmatrix._project.pip_files import read_pip_file, read_pip_lines
from tfmatrix._project.requirements import MAX_BYTES, Mention, ProjectRequirements
from tfmatrix._project.setup_files import read_setup_cfg, read_setup_py, setup_arguments, setup_cfg
from tfmatrix._project.toml_files import read_package_lock, read_pipfile, read_pipfile_lock, read_pyproject, read_toml

MAX_FILES = 200
PACKAGE_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
PYTHON_FILES = (".python-version", "runtime.txt")

_DEPENDENCY_FILE = re.compile(
    r"(?i).*(req|constr|env|dep|pip|conda).*\.(txt|in|pip|ya?ml)|(base|common|dev|main|prod\w*|test)\.(txt|in)"
    r"|pipfile|(pipfile|poetry|uv)\.lock|pyproject\.toml|setup\.(py|cfg)"
)
_UNREADABLE = (ValueError, SyntaxError, configparser.Error, yaml.YAMLError, RecursionError, MemoryError)
_MISSHAPEN = (KeyError, TypeError, AttributeError, IndexError)


def is_package(folder: Path) -> bool:
    """Return whether pip could install it."""
    with suppress(OSError, *_UNREADABLE):
        return (folder / "setup.py").is_file() or bool(
            {"build-system", "project"} & read_toml(folder / "pyproject.toml").keys()
        )
    return False


def is_for_python_2(folder: Path) -> bool:
    """Return whether it has a setup.py that Python 3 cannot read."""
    try:
        setup_arguments(folder / "setup.py")
    except (OSError, *_UNREADABLE) as error:
        return isinstance(error, SyntaxError)
    return False


def name_and_version(folder: Path) -> tuple[str, str]:
    """Read a package's name and version, as far as its files say them plainly."""
    given: dict[str, object] = {}
    for read in (
        lambda: setup_arguments(folder / "setup.py")[0],
        lambda: setup_cfg(folder / "setup.cfg"),
        lambda: read_toml(folder / "pyproject.toml")["tool"]["poetry"],
        lambda: read_toml(folder / "pyproject.toml")["project"],
    ):
        with suppress(OSError, *_UNREADABLE, *_MISSHAPEN):
            given |= {key: value for key, value in read().items() if value}
    name, version = (str(given.get(key, "")) for key in ("name", "version"))
    return (
        canonicalize_name(name) if re.fullmatch(r"\w[\w.-]*", name, re.ASCII) else "",
        version if re.fullmatch(r"\d[\w.]*", version, re.ASCII) else "0",
    )


def _refuse_other_files(path: Path, root: Path) -> None:
    """Refuse a path outside the project that is not a dependency file.

    A repository could name, or link to, a file of the user's keys. Its lines would go to the index as names.
    """
    real = path.resolve()
    root = root.resolve()
    outside: tuple[str, ...] = ()
    if not real.is_relative_to(root):
        outside = Path(os.path.relpath(real, root)).parts
    hidden = any(part.startswith(".") and part != ".." for part in outside)
    if outside and (hidden or not (real.is_dir() or _DEPENDENCY_FILE.fullmatch(real.name))):
        raise ValueError("it is outside the project, and is hidden or is not named like a dependency file.")


def _read(declared: ProjectRequirements, mention: Mention) -> list[Mention]:
    path = mention.path
    name = mention.path.name.lower()
    if declared.root:
        _refuse_other_files(path, declared.root)
    if path.is_dir() and not is_package(path):
        declared.leave_out(path.resolve().name, "they are folders with no setup.py or pyproject.toml")
    elif path.is_dir():
        declared.folders.append(path)
        return [Mention(path / file, mention.extras) for file in PACKAGE_FILES if (path / file).is_file()]
    elif not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is not a file of at most {MAX_BYTES:,} bytes.")
    elif name in PYTHON_FILES:
        declared.pythons += [f"=={found}" for found in re.findall(r"\b[23]\.\d+", read_text(path))[:1]]
    elif name.endswith((".yml", ".yaml")):
        return read_pip_lines(declared, read_environment(declared, path), path)
    elif name == "pipfile":
        return read_pipfile(declared, path)
    elif name.endswith(".lock") and not name.startswith("requirements"):
        return (read_pipfile_lock if name == "pipfile.lock" else read_package_lock)(declared, path)
    elif reader := {".toml": read_pyproject, ".cfg": read_setup_cfg, ".py": read_setup_py}.get(path.suffix.lower()):
        return reader(declared, path, mention.extras)
    else:
        return read_pip_file(declared, path, mention.constraint)
    return []


def read_requirements(mentions: Iterable[Mention], declared: ProjectRequirements | None = None) -> ProjectRequirements:
    declared = declared or ProjectRequirements()
    waiting = list(mentions)
    done = set()
    for mention in waiting:
        key = (mention.path.resolve(), mention.extras, mention.constraint)
        if key in done:
            continue
        done.add(key)
        if not mention.path.is_dir():
            declared.files.append(mention.path)
        requirement_count = len(declared.requirements)
        problem_count = len(declared.problems)
        earlier_tensorflow = Counter(declared.tensorflow)
        try:
            if len(done) > MAX_FILES:
                raise ValueError(f"over {MAX_FILES} files are named.")
            waiting += _read(declared, mention)
        except OSError as error:
            declared.problems.append(f"{mention.path}: {error.strerror}.")
        except UnicodeError:
            declared.problems.append(f"{mention.path}: its text cannot be read; save it as UTF-8.")
        except _UNREADABLE as error:  # some parsers quote the line, which may hold a password
            declared.problems.append(
                f"{mention.path}: {re.sub(r'://[^/ ]*@', '://', ' '.join(str(error).split()))[:300]}"
            )
        except _MISSHAPEN:
            declared.problems.append(f"{mention.path}: it is not laid out as a {mention.path.name} is.")
        if mention.path.name in PACKAGE_FILES:
            declared.problems_of_metadata += declared.problems[problem_count:]
        else:
            declared.leading += declared.requirements[requirement_count:]
            declared.leading += Counter(declared.tensorflow) - earlier_tensorflow
    # A lock file has the commit of a package whose manifest has only a branch.
    by_name = {
        re.split(r"[\[ ]", line)[0]: line
        for line in sorted(declared.git, key=lambda line: bool(re.search("@[0-9a-f]{40}", line)))
    }
    declared.git = list(by_name.values())
    return declared
