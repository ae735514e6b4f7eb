"""Learn the requirements that a setup.py computes, by running it in a container that has no network and no secrets."""

import json
from collections.abc import Mapping
from contextlib import suppress

from packaging.requirements import Requirement

from tfmatrix._common.choose_bases import installers_base
from tfmatrix._common.workers import open_builder
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.bases import DEFAULT_BASE
from tfmatrix._core.errors import HostError, InputError, StepError
from tfmatrix._core.paths import DOCKERFILES
from tfmatrix._core.progress import Note, silent
from tfmatrix._core.run_options import RunOptions
from tfmatrix._core.stored import read_with_run_bit
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine import containers
from tfmatrix._engine.builder import Watch
from tfmatrix._project.requirements import COMPUTED, Mention, ProjectRequirements
from tfmatrix._project.setup_files import add_setup_arguments
from tfmatrix._project.source_files import package_files

_TOOLS_TIMEOUT = 1800
_TIMEOUT = 120
_RUN = (
    'cd /tmp/project && python3 /tmp/read_setup.py "$@" 2> /tmp/errors | head -c 2000000; tail -c 300 /tmp/errors >&2'
)


def _output(setup: Mention, workspace: Workspace, note: Note) -> containers.Finished:
    folder = setup.path.parent
    files = {f"project/{path.relative_to(folder)}": read_with_run_bit(path) for path in package_files(folder)}
    files["read_setup.py"] = (DOCKERFILES / "read_setup.py").read_bytes()
    job = containers.Job(["sh", "-c", _RUN, "sh", *TABLES.obtainable["python"]], files, user="0")
    with open_builder(workspace, RunOptions("off", 1, _TOOLS_TIMEOUT, None), note) as builder:
        note(f"{setup.path} computes its requirements, so it is run in a container that has no network.")
        installers_base(builder, DEFAULT_BASE, "", workspace, note)
        assert builder.tools
        return containers.run(builder.engine, builder.build(builder.tools, Watch(silent)), job, _TIMEOUT)


def _with_markers(by_python: Mapping[str, list[str]]) -> list[str]:
    """Merge each Python's requirements. A requirement that only some Pythons get is given a marker that names them."""
    lines = []
    for text in dict.fromkeys(text for texts in by_python.values() for text in texts):
        pythons = [python for python, texts in by_python.items() if text in texts]
        marker = " or ".join(f'python_version == "{one}"' for one in pythons)
        own = Requirement(text).marker
        only_some = f"{text.partition(';')[0]}; {f'({own}) and ' if own else ''}({marker})"
        lines.append(text if len(pythons) == len(by_python) else only_some)
    return lines


def add_computed(declared: ProjectRequirements, setup: Mention, workspace: Workspace, note: Note) -> list[str]:
    """Add the requirements that setup.py computes, and return them as entries of `pip`."""
    found: dict[str, ProjectRequirements] = {}
    try:
        done = _output(setup, workspace, note)
    except (HostError, StepError, InputError) as error:
        note(f"warning: {setup.path} computes its requirements, and cannot be run in a container. {error}")
        return []
    for line in done.stdout.splitlines():
        with suppress(ValueError, TypeError, AttributeError):
            python, given = json.loads(line)
            if python in TABLES.obtainable["python"]:
                add_setup_arguments(found.setdefault(python, ProjectRequirements()), given, setup.extras, setup.path)
    if not found:
        last = "".join(filter(str.isprintable, done.stderr.strip().rpartition("\n")[2]))
        note(f"warning: {setup.path} fails when it is run, so some of its requirements may be missing: {last}")
        return []
    declared.refuse_pythons([python for python in TABLES.obtainable["python"] if python not in found])
    newest = [*found.values()][-1]
    declared.set_aside.pop(COMPUTED, None)
    declared.set_aside |= newest.set_aside
    for text in (*newest.problems, *(f"{name} is from {place}." for name, place in newest.origins.elsewhere)):
        note(f"warning: left out, as it cannot be locked: {text}")
    declared.tensorflow += _with_markers({python: one.tensorflow for python, one in found.items()})
    declared.note_optional(newest)
    computed = _with_markers({python: one.requirements for python, one in found.items()})
    new = (
        [text for text in computed if text not in declared.requirements],
        [one for one in newest.git if one not in declared.git],
    )
    declared.requirements += new[0]
    declared.git += new[1]
    return [*new[0], *new[1]]
