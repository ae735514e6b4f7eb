"""Build a cell with `docker buildx bake`. BuildKit itself shares the stages of builds that run side by side."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.progress import Log
from tfmatrix._engine.classic import BuildSettings, log_for_errors
from tfmatrix._engine.client import Engine


def require_buildx() -> None:
    try:
        subprocess.run(["docker", "buildx", "version"], capture_output=True, check=True, timeout=60)
    except (OSError, subprocess.SubprocessError) as error:
        raise HostError("--builder buildx needs the docker command and its buildx plugin; install them.") from error


def bake(
    engine: Engine, bake_file: Path, target: str, overrides: Sequence[str], settings: BuildSettings, log: Log
) -> None:
    """Build the target with buildx, and load it into the engine under its tag."""
    command = ["docker", "buildx", "bake", "--file", bake_file.name, "--load", "--progress=plain", "--provenance=false"]
    if settings.network == "host":
        command.append("--allow=network.host")
    # With no value, an argument is taken from the environment, and so stays off the command line.
    command += [f"--set=*.args.{name}" for name in settings.host.build_args if name.lower().endswith("_proxy")]
    command += [*(f"--set={override}" for override in overrides), target]
    variables = os.environ | settings.host.build_args
    with log_for_errors(settings, log) as each_line:
        status = engine.run_here("buildx", settings.timeout, command, each_line, cwd=bake_file.parent, env=variables)
        if status:
            raise StepError(f"buildx exited with status {status}")
