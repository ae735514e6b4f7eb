"""Run a job that was written for a container on the host instead."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tfmatrix._core.errors import StepError
from tfmatrix._core.paths import runnable_temp_folder
from tfmatrix._core.programs import run_program
from tfmatrix._engine.containers import Finished, Job
from tfmatrix._render.context import write_files


def run_job_here(variables: dict[str, str], job: Job, timeout: float) -> Finished:
    """Run a job on the host.

    Its files go to a temporary directory, and paths that start with /tmp/tfmatrix- change to match.
    """
    with TemporaryDirectory(prefix="tfmatrix-", dir=runnable_temp_folder()) as folder:

        def moved(text: str) -> str:
            return text.replace("/tmp/tfmatrix-", f"{folder}/tfmatrix-")

        write_files(Path(folder), job.files)
        jobs_variables = {name: moved(value) for name, value in job.environment.items()}
        variables = variables | {"TMPDIR": folder} | jobs_variables
        done = run_program([*map(moved, job.command)], timeout, env=variables, cwd=folder, if_slow=StepError)
        result_file = Path(moved(job.result_file))
        written = b""
        if result_file.is_file():
            written = result_file.read_bytes()
        return Finished(done.returncode, done.stdout, done.stderr, written)
