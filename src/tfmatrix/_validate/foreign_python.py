"""Run the probe in a virtual or conda environment on this host. No engine is needed."""

import json
import os
import shutil
from pathlib import Path

from tfmatrix._core.errors import HostError, InputError
from tfmatrix._core.prefixes import Prefix
from tfmatrix._core.results import Result
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.containers import Finished, Job
from tfmatrix._environment.host_jobs import run_job_here
from tfmatrix._validate.probe_report import Subject, foreign_id, probe_job, run_probe


def _interpreter(given: str) -> Path:
    """Find the interpreter that the user means.

    Links are left as they are: it is by its path that an interpreter finds its environment.
    """
    found = shutil.which(Path(given, "bin/python") if Path(given).is_dir() else given)
    if not found:
        raise InputError(f"{given} is neither a Python interpreter nor an environment's folder.")
    return Path(found).absolute()


def probe_python(workspace: Workspace, given: str, gpu: str, gpu_variables: dict[str, str], timeout: float) -> Result:
    """Probe an interpreter, or the directory of a virtual environment.

    A prefix of ours is checked against what it claims.
    """
    python = _interpreter(given)
    claims = Prefix(python.parents[1].resolve()).facts.get("claims", {})
    subject = Subject(foreign_id(str(python)), str(python), None)
    exit_statuses = []

    def run(job: Job, seconds: float) -> Finished:
        done = run_job_here(os.environ | gpu_variables, job, seconds)
        exit_statuses.append(done.status)
        return done

    job = probe_job(str(python), "--expect", json.dumps(claims))
    with workspace.log(f"{subject.id}.validate") as log:
        result = run_probe(run, job, gpu, timeout, log, subject)
    if HostError.exit_code in exit_statuses:
        raise HostError(f"--gpu require, but {result.checks[-1].detail}.")
    return result
