"""Run the probe in a virtual or conda environment on this host. No engine is needed."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tfmatrix._core.errors import HostError, InputError
from tfmatrix._core.folders import Folder
from tfmatrix._core.results import Result
from tfmatrix._core.stored import write_whole
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.containers import Finished
from tfmatrix._render.files import STAND_IN_FOLDER, portable_probe, stand_in_driver
from tfmatrix._validate.probe_report import TIME_TO_REPORT, foreign_id, read_result, time_limits


def _interpreter(given: str) -> Path:
    """Links are left as they are: it is by its path that an interpreter finds its environment."""
    found = shutil.which(Path(given, "bin/python") if Path(given).is_dir() else given)
    if not found:
        raise InputError(f"{given} is neither a Python interpreter nor an environment's folder.")
    return Path(found).absolute()


def probe_environment(workspace: Workspace, given: str, gpu: str, visible: str | None, timeout: float) -> Result:
    """`visible` replaces CUDA_VISIBLE_DEVICES."""
    variables = os.environ | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    python = _interpreter(given)
    name = foreign_id(str(python))
    with tempfile.TemporaryDirectory(prefix="tfmatrix-") as folder:
        for path, content in (portable_probe(".") | stand_in_driver()).items():
            write_whole(Path(folder, path), content)
        claims = Folder(python.parents[1].resolve()).facts.get("claims", {})  # if tfmatrix made it
        command = [str(python), "-B", "-m", "probe", "--json", "--gpu", gpu, "--expect", json.dumps(claims)]
        command += ["--stand-in", f"{folder}/{STAND_IN_FOLDER}", *time_limits(timeout)]
        try:
            done = subprocess.run(
                command,
                cwd=folder,
                env=variables,
                capture_output=True,
                errors="replace",
                timeout=timeout + TIME_TO_REPORT,
            )
        except subprocess.TimeoutExpired:
            result = Result.failure(name, str(python), None, "validate", "probe-failed", f"not done in {timeout:g} s")
        else:
            write_whole(workspace.log_file(f"{name}.validate"), (done.stderr + done.stdout).encode())
            result = read_result(name, str(python), None, Finished(done.returncode, done.stdout, done.stderr))
            if done.returncode == HostError.exit_code:
                raise HostError(f"--gpu require, but {result.checks[-1].detail}.")
    return result
