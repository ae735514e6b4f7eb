"""Carry a validation's commands into a cluster's job as one zip file, and read their outcomes from the job's output."""

import base64
import io
import json
import zipfile
import zlib
from collections.abc import Sequence

from tfmatrix._core.errors import StepError
from tfmatrix._core.paths import DOCKERFILES
from tfmatrix._core.stored import file_mode
from tfmatrix._engine.containers import Finished, Job

START = 'cat "$@" > /tmp/tfmatrix-job.zip && exec /opt/python/bin/python -I -B /tmp/tfmatrix-job.zip'
"""A shell runs this in the image. It reads the bundle from the files that it is given, or from its standard input."""

_MARK = "tfmatrix-outcomes: "


def make_bundle(jobs: Sequence[tuple[Job, float]]) -> bytes:
    """Pack the jobs, each with its most seconds, and their files."""
    files = {name: content for job, _ in jobs for name, content in job.files.items()}
    commands = [
        {"command": job.command, "environment": job.environment, "result_file": job.result_file, "seconds": seconds}
        for job, seconds in jobs
    ]
    modes = {name: file_mode(content) for name, content in files.items()}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as bundle:
        bundle.writestr("__main__.py", (DOCKERFILES / "run_jobs.py").read_bytes())
        bundle.writestr("jobs.json", json.dumps({"mark": _MARK, "modes": modes, "jobs": commands}))
        for name, content in files.items():
            bundle.writestr(name, content)
    return packed.getvalue()


def read_outcomes(output: str) -> list[Finished | None]:
    """Return the outcome of each job of a bundle. It is None for a job that ran out of time."""
    _, mark, rest = output.rpartition(_MARK)
    if not mark:
        raise StepError(f"The job gave no result. {output[-600:].strip()}", "job-failed")
    try:
        stored = json.loads(zlib.decompress(base64.b64decode(rest.partition("\n")[0])))
    except (ValueError, zlib.error):
        raise StepError("The job's result is cut short.", "job-failed") from None
    outcomes: list[Finished | None] = []
    for one in stored:
        if one["status"] is None:
            outcomes.append(None)
        else:
            outcomes.append(Finished(one["status"], one["stdout"], one["stderr"], base64.b64decode(one["result_file"])))
    return outcomes
