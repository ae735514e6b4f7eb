"""The GitHub workflows that `init --workflow` writes. They keep the settings of the workflow that they replace."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from tfmatrix._core.errors import InputError
from tfmatrix._core.streams import start_of
from tfmatrix._plan.starter import TEMPLATES

WORKFLOW_FILE = ".github/workflows/tfmatrix.yml"
PATCHES_FILE = ".github/workflows/tfmatrix-patches.yml"
PLACEHOLDER = "OWNER/tfmatrix@COMMIT"

_ORIGINS_HEAD = ".git/refs/remotes/origin/HEAD"
_SOURCE = r"([\w-]+/[\w.-]+)@([\w./-]+)"


def _default_branches(folder: Path) -> list[str]:
    """Return the default branch that git noted when it cloned, or else the usual two."""
    with suppress(OSError):
        found = re.fullmatch(rb"ref: refs/remotes/origin/([\w./-]+)\s*", (folder / _ORIGINS_HEAD).read_bytes())
        if found:
            return [found[1].decode()]
    return ["main", "master"]


def _users_settings(earlier: str) -> dict[str, Any]:
    """Return the inputs and secrets that an earlier workflow gives to the reusable one, such as the labels of its
    runners.
    """
    with suppress(yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
        for job in yaml.safe_load(earlier)["jobs"].values():
            if "/.github/workflows/images.yml@" in job.get("uses", ""):
                inputs = {name: value for name, value in job["with"].items() if name != "tfmatrix"}
                return {"inputs": inputs, "secrets": job.get("secrets")}
    return {"inputs": {}, "secrets": None}


def workflow_files(source: str, matrix: Path, *, tests: bool) -> dict[Path, str]:
    """Write a workflow that runs a project's tests in each cell, or those that publish images and patch them.

    `source` is as PLACEHOLDER.
    """
    given = re.fullmatch(_SOURCE, source, re.ASCII)
    if not given:
        raise InputError(f"--workflow takes tfmatrix's repository on GitHub and a commit: {PLACEHOLDER}.")
    if "${{" in matrix.name:
        raise InputError(f"GitHub would read the name {matrix.name} as an expression; choose another.")
    earlier = start_of(matrix.parent / WORKFLOW_FILE)
    if source == PLACEHOLDER:
        given = re.search(rf"(?i)tfmatrix: git\+https://github\.com/{_SOURCE}", earlier, re.ASCII) or given
    runs_tests = tests or "tfmatrix run " in earlier
    templates = {WORKFLOW_FILE: "workflow.yml.j2", PATCHES_FILE: "patches-workflow.yml.j2"}
    if runs_tests:
        templates = {WORKFLOW_FILE: "tests-workflow.yml.j2"}
    values = {
        "matrix": json.dumps(matrix.name),
        "branches": json.dumps(_default_branches(matrix.parent)),
        "repository": given[1],
        "reference": given[2],
        **_users_settings(earlier),
    }
    return {matrix.parent / file: TEMPLATES.get_template(name).render(values) for file, name in templates.items()}
