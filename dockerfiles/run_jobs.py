"""Run a validation's commands inside a cluster's job, and print what each gave. Python 3.6 and later run this.

It is `__main__.py` of the zip file that `_cluster/bundle.py` makes.
"""

import base64
import json
import os
import signal
import subprocess
import sys
import tempfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Dict

LONGEST_OUTPUT = 1_000_000
LARGEST_RESULT_FILE = 20_000_000
"""These keep a job's log under the 10 MB at which Kubernetes starts a new one."""


def end_of(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - LONGEST_OUTPUT, 0))
    return file.read().decode(errors="replace")


def take_file(name: str) -> bytes:
    """Read a command's result file, and delete it, so that it is not taken for the next command's."""
    if not (name and Path(name).is_file()):
        return b""
    with Path(name).open("rb") as file:
        content = file.read(LARGEST_RESULT_FILE)
    Path(name).unlink()
    return content


def run(job: Dict[str, Any]) -> Dict[str, Any]:
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(
            job["command"],
            env={**os.environ, **job["environment"]},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
        status = None
        with suppress(subprocess.TimeoutExpired):
            status = process.wait(job["seconds"])
        with suppress(ProcessLookupError):  # nothing that it started may keep the GPU
            os.killpg(process.pid, signal.SIGKILL)
        if status is not None and status < 0:  # a shell and Docker give a signal in this way
            status = 128 - status
        result_file = base64.b64encode(take_file(job["result_file"])).decode()
        return {"status": status, "stdout": end_of(stdout), "stderr": end_of(stderr), "result_file": result_file}


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, frame: os._exit(128 + number))  # process 1 has no default action
    if os.statvfs("/tmp").f_flag & os.ST_NOEXEC:
        sys.exit("The job's /tmp is mounted with noexec, so the checks cannot run there.")
    with zipfile.ZipFile(sys.argv[0]) as bundle:
        plan = json.loads(bundle.read("jobs.json").decode())
        for name, mode in plan["modes"].items():
            Path(bundle.extract(name, "/tmp")).chmod(mode)

    # The image's own files are read-only.
    os.environ["HOME"] = tempfile.mkdtemp(dir="/tmp")
    os.environ["CUDA_CACHE_PATH"] = tempfile.mkdtemp(dir="/tmp")
    outcomes = json.dumps([run(job) for job in plan["jobs"]])
    print(plan["mark"] + base64.b64encode(zlib.compress(outcomes.encode())).decode())


main()
