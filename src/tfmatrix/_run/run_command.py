"""`tfmatrix run`: run a command in a ready image or folder, in this folder, as this user."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tfmatrix._core.errors import InputError
from tfmatrix._core.folders import Folder, host_environment
from tfmatrix._core.project_root import mounted_folder
from tfmatrix._core.results import Check, Result, Status
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.foreground import (
    JUPYTER,
    JUPYTER_IN_A_CONTAINER,
    MOUNTED,
    Ended,
    calling_user,
    python_path,
    run_attached,
)
from tfmatrix._run.container_options import Mount, published
from tfmatrix._run.git_folders import git_folders
from tfmatrix._run.host_command import require_a_gpu, run_on_host
from tfmatrix._run.ready_images import ReadyImage

if TYPE_CHECKING:
    from tfmatrix.probe._findings import Finding

HOME = "/home/tfmatrix"
_WRONG = ("wrong-result", "tag-mismatch", "cpu-fallback", "gpu-not-listed")


@dataclass(frozen=True)
class Invocation:
    workspace: Workspace
    command: Sequence[str]
    mounts: Sequence[Mount]
    ports: Sequence[str]
    """As options of `docker run`."""
    variables: Sequence[str]
    needs_gpu: bool = False


def home_folder(workspace: Workspace) -> Path:
    from tfmatrix._core.project_identity import own_state  # a command on the host does not wait for this

    own_state(workspace)
    return workspace.private_folder("home")


def _mounts(image: ReadyImage, invocation: Invocation) -> list[Mount]:
    here, home = mounted_folder(invocation.workspace.matrix_file), home_folder(invocation.workspace)
    here = next(
        (one.source for one in invocation.mounts if one.target == MOUNTED and isinstance(one.source, Path)), here
    )
    git = [Mount(here / path, f"{MOUNTED}/{path}", read_only=True) for path in git_folders(here)]
    folder = [Mount(Path(image.folder), image.folder, read_only=True)] if image.folder else []
    folder += [Mount(Path(image.caches), image.caches)] if image.caches else []
    mounts = (Mount(here, MOUNTED), Mount(home, HOME), *git, *folder, *invocation.mounts)
    return list({mount.target.rstrip("/"): mount for mount in mounts}.values())


def _variables(image: ReadyImage, invocation: Invocation, more: dict[str, str]) -> Iterator[str]:
    """The user's own PYTHONPATH comes before the project's code, and does not take its place."""
    variables = {
        "HOME": HOME,
        "USER": os.environ.get("USER", "user"),
        "PYTHONUNBUFFERED": "1",
        **image.variables,
        **more,
    }
    variables |= {} if image.has_gpus else {"NVIDIA_VISIBLE_DEVICES": "void"}
    yield from (f"{name}={value}" for name, value in variables.items())
    yield from invocation.variables
    given = [text for text in invocation.variables if text.partition("=")[0] == "PYTHONPATH"][-1:]
    theirs = [text.partition("=")[2] if "=" in text else os.environ.get(text, "") for text in given]
    if image.live_folders:
        yield "PYTHONPATH=" + ":".join(filter(None, [*theirs, python_path(image.live_folders)]))


def _options(image: ReadyImage, invocation: Invocation, more: dict[str, str]) -> Iterator[str]:
    inside = Path(MOUNTED, Path.cwd().resolve().relative_to(mounted_folder(invocation.workspace.matrix_file)))
    yield from (f"--user={calling_user(image.rootless)}", f"--workdir={inside}", *image.engine_options)
    yield from [] if image.rootless else (f"--group-add={group}" for group in os.getgroups())
    yield from (mount.option for mount in _mounts(image, invocation))
    yield from (f"--env={variable}" for variable in _variables(image, invocation, more))
    yield from invocation.ports or [published("8888")] * (image.flavour == "jupyter" and not invocation.command)


def _default_command(image: ReadyImage) -> list[str]:
    """An image has its own."""
    if image.flavour == "jupyter":
        return JUPYTER_IN_A_CONTAINER if image.image_id else JUPYTER
    return ["/bin/bash"] if image.image_id else [os.environ.get("SHELL", "sh")]


def _on_host_with(folder: Folder, image: ReadyImage, invocation: Invocation, more: dict[str, str]) -> dict[str, str]:
    """The folder's Python leaves a PYTHONPATH that was given with -e as it is."""
    given = {text.partition("=")[0]: text for text in invocation.variables}
    values = {name: text.partition("=")[2] if "=" in text else os.environ.get(name) for name, text in given.items()}
    own = {name: value for name, value in values.items() if value is not None}
    return host_environment(folder, {**image.variables, **more, "TFMATRIX_OWN_PATHS": own.get("PYTHONPATH", ""), **own})


def run_once(image: ReadyImage, invocation: Invocation, more: dict[str, str], result_file: str = "") -> Ended:
    folder = Folder(Path(image.folder)) if image.folder else None
    command = invocation.command or (_default_command(image) if folder else ())
    options = list(_options(image, invocation, more)) if image.image_id else []
    if image.caches:
        Path(image.caches).mkdir(parents=True, exist_ok=True)
    if image.image_id:
        return run_attached(invocation.workspace.id, image.image_id, options, command, result_file)
    assert folder
    environment = _on_host_with(folder, image, invocation, more)
    if invocation.needs_gpu and image.has_gpus:
        require_a_gpu(environment)
    return run_on_host(command, environment, folder.hold(), result_file)


def how_to_add(ended: Ended) -> str | None:
    """After a ModuleNotFoundError."""
    if "ModuleNotFoundError" not in ended.output:
        return None
    from tfmatrix._compat.packages import (
        is_well_known,
        missing_packages,
    )  # a command that succeeds does not wait for this

    if not (name := "".join(missing_packages(ended.output)[-1:])):
        return None
    if is_well_known(name):
        return f"To add it: tfmatrix add {name}"
    return f"If it is the package of that name on your index, and not the project's own module: tfmatrix add {name}"


def reasons_to_stop(result: Result) -> list[Check]:
    """The failures which show that the numbers would be wrong, or that a GPU which should work is not used."""

    def gpu_is_unused(check: Check) -> bool:
        return bool(re.fullmatch(r"gpu\d*(-listed)?", check.name)) and check.code != "check-timed-out"

    return [check for check in result.failed_checks if check.code in _WRONG or gpu_is_unused(check)]


def causes(ended: Ended, image: ReadyImage) -> list["Finding"]:
    """What doctor makes of a failure. With no GPU, TensorFlow's complaints about that are no cause of it."""
    if not ended.status or ended.interrupted:
        return []
    from tfmatrix._advice.diagnosis import diagnose  # a command that succeeds does not wait for this

    about_no_gpu = (
        ()
        if image.has_gpus or "ImportError: libcuda" in ended.output  # 1.13 does not start without one
        else ("container-no-gpu-access", "driver-missing", "missing-soname", "and-cuda-library-discovery")
    )
    with suppress(InputError):  # it printed nothing
        findings = diagnose(io.StringIO(ended.output))
        return [finding for finding in findings if finding.severity == "error" and finding.code not in about_no_gpu]
    return []


def run_for_report(image: ReadyImage, invocation: Invocation) -> tuple[Result, Ended]:
    """The image's result, with a check for the command and one for each test if it is pytest."""
    from tfmatrix._validate.pytest_results import ASK_FOR_RESULTS, RESULTS_FILE, pytest_checks  # only --all needs it

    result, ended = Result.from_json(image.result), run_once(image, invocation, ASK_FOR_RESULTS, RESULTS_FILE)
    last_lines = "\n".join(ended.output.splitlines()[-20:])[-2000:]
    failed = Check("run", "failed", f"user-test-failed: exit status {ended.status}\n{last_lines}", "user-test-failed")
    checks = (
        failed if ended.status else Check("run", "passed", "exit status 0"),
        *pytest_checks("run", ended.result_file),
    )
    findings = (*result.findings, *(finding._asdict() for finding in causes(ended, image)))
    status = Status.FAILED if ended.status else result.status
    return replace(result, status=status, checks=result.checks + checks, findings=findings), ended
