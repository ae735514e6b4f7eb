"""Ask git about a repository. Its configuration came with it, and can name programs for git to run."""

import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

_RUNS_NOTHING = ("core.fsmonitor=false", f"core.hooksPath={os.devnull}", "safe.bareRepository=explicit")
_FETCHES_NOTHING = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}


def _git(folder: Path, *arguments: str) -> bytes | None:
    """Run git, and return its output or None if it fails."""
    command = ["git", "--no-pager", *(word for setting in _RUNS_NOTHING for word in ("-c", setting)), *arguments]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            command,
            cwd=folder,
            env=os.environ | _FETCHES_NOTHING,
            timeout=60,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    return None


def repository_root(folder: Path) -> Path:
    """Return the top of the git repository that holds the directory, or else the directory itself."""
    real = folder.resolve()
    return next((one for one in (real, *real.parents) if os.path.lexists(one / ".git")), real)


def git_date(folder: Path, files: Iterable[Path]) -> date | None:
    """Return the day of the last commit to its code or its dependency files.

    A later change to its README does not count.
    """
    paths = ["*.py", "*.ipynb", *(f":(literal){path.relative_to(folder).as_posix()}" for path in files)]
    options = ["-1", "--no-show-signature", "--no-ext-diff", "--no-textconv", "--no-notes", "--format=%cs"]
    with suppress(ValueError):
        return date.fromisoformat((_git(folder, "log", *options, "--", *paths) or b"").decode().strip())
    return None


def ignored_paths(folder: Path) -> set[Path]:
    """Return the files and folders in it that git would not add. Outside a repository, its .gitignore files say."""
    listing = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    found = _git(folder, *listing)
    if found is None or b"./" in found.split(b"\0"):  # also where all of it is ignored, by a repository further up
        with TemporaryDirectory(prefix="tfmatrix-") as empty:
            _git(Path(empty), "init", "--quiet")
            found = _git(folder, f"--git-dir={empty}/.git", "--work-tree=.", *listing)
    return {folder / os.fsdecode(name) for name in (found or b"").split(b"\0") if name}
