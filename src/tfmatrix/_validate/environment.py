"""Run the probe in a virtual or conda environment on this host. No engine is needed."""

import json
import os
import shutil
from pathlib import Path

from tfmatrix._core.errors import HostError, InputError
from tfmatrix._core.folders import Folder
from tfmatrix._core.results import Result
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.containers import Finished, Job
from tfmatrix._validate.places import run_job_here
from tfmatrix._validate.probe_report import START_WITH_PYTHON, foreign_id, run_probe


def _interpreter(given: str) -> Path:
    """Links are left as they are: it is by its path that an interpreter finds its environment."""
    found = shutil.which(Path(given, "bin/python") if Path(given).is_dir() else given)
    if not found:
        raise InputError(f"{given} is neither a Python interpreter nor an environment's folder.")
    return Path(found).absolute()


def probe_environment(
    workspace: Workspace, given: str, gpu: str, gpu_variables: dict[str, str], timeout: float
) -> Result:
    variables = os.environ | gpu_variables
    python, endings = _interpreter(given), list[Finished]()
    name, claims = foreign_id(str(python)), Folder(python.parents[1].resolve()).facts.get("claims", {})

    def run(job: Job, seconds: float) -> Finished:
        endings.append(run_job_here(variables, job, seconds))
        return endings[0]

    job = Job(["/bin/sh", "-c", START_WITH_PYTHON, str(python), "--expect", json.dumps(claims)])
    with workspace.log(f"{name}.validate") as log:
        result = run_probe(run, job, gpu, timeout, log, (name, str(python), None))
    if endings and endings[0].status == HostError.exit_code:
        raise HostError(f"--gpu require, but {result.checks[-1].detail}.")
    return result
