"""Run jobs on Slurm, in Apptainer. A job's files are in a folder that this machine shares with the nodes."""

import math
import os
import re
import shlex
import shutil
import tempfile
import uuid
from collections.abc import Collection
from dataclasses import replace
from itertools import count
from pathlib import Path

from tfmatrix._cluster.bundle import START
from tfmatrix._cluster.commands import Cleaner, ask, require_programs
from tfmatrix._cluster.scheduler import QUOTA, ClusterOptions, GpuKind, JobRequest, JobState, Stage, choose_kinds
from tfmatrix._cluster.slurm_listings import IS_A_LIMIT, SINFO_FORMAT, SQUEUE_FORMAT, read_kinds, read_states
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.programs import run_program
from tfmatrix._core.progress import Progress
from tfmatrix._core.streams import start_of
from tfmatrix._engine.credentials import login_for, registry_host
from tfmatrix._oci.registry import may_be_plain_http

_SCRIPT = """\
#!/bin/sh
set -eu
apptainer=$(command -v apptainer || command -v singularity) || {{ echo "The node has no Apptainer." && exit 1; }}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 143' TERM
# --containall keeps the node's variables out. The GPU that Slurm chose must still get in.
if [ -n "${{CUDA_VISIBLE_DEVICES+set}}" ]; then
    export APPTAINERENV_CUDA_VISIBLE_DEVICES="$CUDA_VISIBLE_DEVICES"
    export SINGULARITYENV_CUDA_VISIBLE_DEVICES="$CUDA_VISIBLE_DEVICES"
fi
"$apptainer" --silent --nocolor exec --containall --no-eval --no-privs --workdir "$scratch" {arguments} < {bundle}
"""
_FEWEST_MINUTES = 30
"""Slurm may lower a job's time limit to this, to fit a partition's limit or a gap in its schedule."""


def _plain_http(image: str) -> list[str]:
    if may_be_plain_http(registry_host(image)):
        return ["--no-https"]
    return []


class Slurm:
    longest_pause = 10.0

    def __init__(self, options: ClusterOptions, folder: Path, timeout: float, progress: Progress) -> None:
        require_programs("Validating on Slurm", "sbatch", "squeue", "sinfo", "scancel", "scontrol")
        named = re.search(r"(?m)^ClusterName *= *(.*)", ask(["scontrol", "show", "config"]))
        self.place = f"Slurm, cluster {named[1] if named else 'with no name'}"
        self._options = options
        self._timeout = timeout
        self._progress = progress
        self._apptainer = shutil.which("apptainer") or shutil.which("singularity")
        self._of_this_run = [f"--user={os.getuid()}", f"--name=tfmatrix-{uuid.uuid4().hex[:12]}"]
        self._numbers = count(1)
        self._files: dict[str, Path] = {}
        """The bundle of each job. Its output lies beside it."""
        self._pull_faults: dict[str, StepError] = {}
        self._folder = Path(tempfile.mkdtemp(".partial", ".jobs-", options.shared_folder or folder)).absolute()
        commands = [["scancel", *self._of_this_run], ["rm", "-rf", str(self._folder)]]
        self._cleaner = Cleaner(commands, progress.note)

    def kinds(self) -> list[GpuKind]:
        command = ["sinfo", "--noheader", "--exact", f"--format={SINFO_FORMAT}"]
        if self._options.partition:
            command.append(f"--partition={self._options.partition}")
        found = read_kinds(ask(command))
        if self._options.kinds:
            return choose_kinds(found, self._options.kinds)
        return found

    def _sif(self, image: str) -> Path:
        return self._folder / f"{image.rpartition(':')[2]}.sif"

    def _variables(self, image: str, *, to_pull: bool) -> dict[str, str]:
        """Return the variables for Apptainer. Only the process that pulls gets the registry's password."""
        variables = dict(os.environ)
        for prefix in ("APPTAINER", "SINGULARITY"):
            names = (f"{prefix}_DOCKER_USERNAME", f"{prefix}_DOCKER_PASSWORD")
            if not to_pull:
                for name in names:
                    variables.pop(name, None)
                continue
            variables.setdefault(f"{prefix}_CACHEDIR", str(self._folder / "cache"))
            login = login_for(registry_host(image))
            if login and self._apptainer:  # Slurm stores a job's variables, so a node must use its own login
                variables |= dict(zip(names, login, strict=True))
        return variables

    def _pull(self, apptainer: str, request: JobRequest) -> None:
        """Make the image's SIF file here, once for all its jobs. Nodes often have no network."""
        image = request.image
        self._progress.step(request.title, "pulling the image with Apptainer")
        command = [
            apptainer,
            "--silent",
            "--nocolor",
            "pull",
            *_plain_http(image),
            str(self._sif(image)),
            f"docker://{image}",
        ]
        try:
            done = run_program(command, self._timeout, env=self._variables(image, to_pull=True), what="The pull")
            if done.returncode:
                raise HostError(f"Apptainer says: {done.stderr.strip()[-800:]}")
        except HostError as error:
            self._pull_faults[image] = StepError(str(error), "pull-failed")

    def _image_arguments(self, request: JobRequest) -> list[str]:
        image = request.image
        if not self._apptainer:
            return [*_plain_http(image), f"docker://{image}"]
        if image not in self._pull_faults and not self._sif(image).exists():
            self._pull(self._apptainer, request)
        if image in self._pull_faults:
            raise self._pull_faults[image]
        return [str(self._sif(image))]

    def _sbatch(self, request: JobRequest, bundle: Path, lifetime: float) -> list[str]:
        options = self._options
        seconds = request.seconds
        if not self._apptainer:
            seconds += self._timeout
        minutes = math.ceil(seconds / 60)
        settings = {
            "job-name": self._of_this_run[1].removeprefix("--name="),
            "comment": request.title,
            "chdir": self._folder,
            "output": bundle.with_suffix(".out").name,
            "export": "ALL",
            "nodes": 1,
            "ntasks": 1,
            "cpus-per-task": math.ceil(options.cpus),
            "mem": options.memory and f"{math.ceil(options.memory * 1024)}M",
            "time": minutes,
            "time-min": min(minutes, _FEWEST_MINUTES),
            "deadline": f"now+{math.ceil(lifetime / 60) + minutes}minutes",
            "gres": request.kind and f"{request.kind.resource}:1",
            "partition": (request.kind and request.kind.partition) or options.partition,
            "account": options.account,
        }
        given = [f"--{name}={value}" for name, value in settings.items() if value]
        return ["sbatch", "--parsable", "--no-requeue", *given]

    def submit(self, request: JobRequest, lifetime: float) -> str:
        arguments = [*self._image_arguments(request), "/bin/sh", "-c", START]
        if request.kind:
            arguments.insert(0, "--nv")
        bundle = self._folder / f"{next(self._numbers)}.zip"
        bundle.write_bytes(request.make_bundle())
        script = _SCRIPT.format(arguments=shlex.join(arguments), bundle=shlex.quote(str(bundle)))
        variables = self._variables(request.image, to_pull=not self._apptainer)
        try:
            name = ask(self._sbatch(request, bundle, lifetime), script, variables).strip().partition(";")[0]
        except HostError as error:
            raise StepError(str(error), QUOTA if IS_A_LIMIT.search(str(error)) else "job-refused") from None
        self._files[name] = bundle
        return name

    def _with_cause(self, name: str, state: JobState) -> JobState:
        """Add what a failed job printed to its fault."""
        if not (state.fault and state.fault.code == "job-failed"):
            return state
        printed = self.output(name)[-800:].strip()
        if not printed:
            printed = f"It wrote nothing. If the nodes do not share {self._folder.parent}, give --shared-folder."
        code = "pull-failed" if "docker://" in printed else "job-failed"
        return replace(state, fault=StepError(f"{state.fault} {printed}", code))

    def states(self, names: Collection[str]) -> dict[str, JobState]:
        listing = ask(
            ["squeue", "--noheader", "--all", "--states=all", *self._of_this_run, f"--format={SQUEUE_FORMAT}"]
        )
        listed = read_states(listing)
        # Slurm forgets a job some minutes after its end.
        return {name: self._with_cause(name, listed.get(name, JobState(Stage.DONE))) for name in names}

    def output(self, name: str) -> str:
        return start_of(self._files[name].with_suffix(".out"), 100_000_000)

    def remove(self, names: Collection[str]) -> None:
        for name in names:
            self._files.pop(name).unlink()
        ask(["scancel", "--quiet", *names])

    def release(self, image: str) -> None:
        self._sif(image).unlink(missing_ok=True)

    def close(self) -> None:
        self._cleaner.close()
