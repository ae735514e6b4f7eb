"""Files that run a cell's image with other tools."""

import hashlib
import json
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError
from tfmatrix._engine.foreground import MOUNTED, SHARED_MEMORY, calling_user, python_path
from tfmatrix._environment.dev_tools import jupyter_command

_ONE_GPU = "#SBATCH --gres=gpu:1\n"
_SBATCH = """\
#!/bin/sh
#SBATCH --job-name={id}
{gpus}#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=01:00:00
# sbatch THIS_FILE python train.py; or with no Slurm, sh THIS_FILE python train.py. With no command, it validates.
"""
_CHECK_LOCK = """\
if {test}; then
    echo "The packages have changed since this job was exported. {advice}" >&2 && exit 1
fi
"""
_ON_THE_HOST = """\
# If the nodes have no network, first run this on a login node: tfmatrix env {id}{for_gpu}
set -eu
{settings}{check_lock}if [ $# -eq 0 ]; then
    {run} true
    exec {tfmatrix} env -f {matrix} {id}
fi
exec {run} "$@"
"""
_IN_APPTAINER = """\
# If the nodes have no network, run it once on a login node, which makes the .sif file.
set -eu
{check_lock}sif={id}-{inputs}.sif
if [ ! -e $sif ]; then
    apptainer build $$.$sif {source}
    if ! apptainer inspect $$.$sif | grep -q {inputs}; then
        rm $$.$sif && echo "The image is older or newer than this file. Build it, and export this again." >&2 && exit 1
    fi
    mv $$.$sif $sif
fi
# --cleanenv keeps this machine's Python and CUDA settings out. The GPUs that Slurm chose must still get in.
[ -z "${{CUDA_VISIBLE_DEVICES+set}}" ] || export APPTAINERENV_CUDA_VISIBLE_DEVICES="$CUDA_VISIBLE_DEVICES"
export APPTAINERENV_CUDA_CACHE_PATH="$HOME/.nv/ComputeCache"
{variables}[ $# -gt 0 ] || exec {apptainer} tfmatrix-validate{require}
{check_gpu}exec {apptainer} "$@"
"""
_CHECK_GPU = """\
# Without this check, a job whose GPU cannot be used would train on the CPU.
{apptainer} tfmatrix-validate --gpu require --expect '{{"only": ["listed"]}}' >&2
"""


@dataclass(frozen=True)
class Runnable:
    cell: Cell
    image: str
    editable_paths: Sequence[str]
    """The paths of the project's own code in the mounted folder. The image has only an older copy of that code."""
    mounts: Sequence[tuple[str, bool]] = ()
    """The mounts of a mounted environment. Each has the same path inside and outside, and may be read-only."""
    prefix_variables: Mapping[str, str] = field(default_factory=dict)
    git_folders: Sequence[str] = ()
    """The paths of git's folders in the mounted folder. They are mounted read-only."""
    saved_mounts: Sequence[tuple[str, str, bool]] = ()
    """Under `run` in the matrix file: each source, its target, and whether it is read-only."""
    saved_ports: Sequence[str] = ()
    saved_variables: Mapping[str, str | None] = field(default_factory=dict)
    """None stands for the value that the user has when the file is run."""

    @property
    def all_mounts(self) -> list[tuple[str, str, bool]]:
        """List the mounts other than the project's directory. A source that starts with ./ is inside that directory."""
        git = ((f"./{path}", f"{MOUNTED}/{path}", True) for path in self.git_folders)
        mounts = (*git, *((path, path, read_only) for path, read_only in self.mounts), *self.saved_mounts)
        return list({mount[1]: mount for mount in mounts}.values())

    @property
    def variables(self) -> dict[str, str | None]:
        """Return the container's variables. The calling user has no home in the image, but for Jupyter's."""
        home = {
            **self.prefix_variables,
            **({} if self.cell.flavour == "jupyter" and not self.mounts else {"HOME": "/tmp"}),
        }
        variables = {**home, **self.saved_variables}
        if self.editable_paths:
            paths = [variables.get("PYTHONPATH"), python_path(self.editable_paths)]
            variables["PYTHONPATH"] = ":".join(filter(None, paths))
        return variables


def _is_path(source: str) -> bool:
    """Return whether a mount's source is a path. Anything else is the name of a volume."""
    return source.startswith(("/", "./"))


def _compose_mount(source: str, target: str, read_only: bool) -> object:
    source = source.replace("$", "$$")
    target = target.replace("$", "$$")
    if ":" in source + target:
        return {
            "type": "bind" if _is_path(source) else "volume",
            "source": source,
            "target": target,
            "read_only": read_only,
        }
    if read_only:
        return f"{source}:{target}:ro"
    return f"{source}:{target}"


def compose_file(what: Runnable, gpus: bool) -> str:
    """Write a Compose file.

    Compose cannot ask for a GPU only if there is one, so the file has a second service that asks for none.
    """
    cell = what.cell
    variables = {name: value and value.replace("$", "$$") for name, value in what.variables.items()}
    on_cpu: dict[str, object] = {
        "image": what.image,
        "user": f"${{TFMATRIX_USER:-{calling_user(rootless=False)}}}",
        "environment": variables | {"NVIDIA_VISIBLE_DEVICES": "void"},
        "volumes": [
            f".:{MOUNTED}",
            *(_compose_mount(*mount) for mount in what.all_mounts),
        ],
        "working_dir": MOUNTED,
        "shm_size": f"{SHARED_MEMORY}b",
    }
    ports = list(what.saved_ports)
    if cell.flavour == "jupyter":
        ports.append("127.0.0.1:8888:8888")
        if what.mounts:
            on_cpu["command"] = jupyter_command(in_container=True)
    else:
        on_cpu |= {"stdin_open": True, "tty": True}
    if ports:
        on_cpu["ports"] = list(dict.fromkeys(ports))
    devices = [{"driver": "nvidia", "count": "all", "capabilities": ["gpu"]}]
    on_gpus = {**on_cpu, "environment": variables, "deploy": {"resources": {"reservations": {"devices": devices}}}}
    if gpus:
        services = {"tensorflow": on_gpus, "cpu": {**on_cpu, "profiles": ["cpu"]}}
    else:
        services = {"tensorflow": on_cpu}
    volumes = {source: {"external": True} for source, _, _ in what.saved_mounts if not _is_path(source)}
    return yaml.safe_dump({"services": services, **({"volumes": volumes} if volumes else {})}, sort_keys=False)


def _devcontainer_mount(source: str, target: str, read_only: bool) -> str:
    if source.startswith("./"):
        source = "${localWorkspaceFolder}" + source[1:]
    if read_only:
        return f"--volume={source}:{target}:ro"
    return f"--volume={source}:{target}"


def devcontainer_file(what: Runnable, gpus: bool) -> str:
    """Write a devcontainer.json.

    The editor fills in ${localEnv:NAME} wherever it stands, so a repository's text may not have that.
    """
    texts = (*filter(None, what.variables.values()), *(text for mount in what.all_mounts for text in mount[:2]))
    odd = next((text for text in texts if "${" in text), None)
    if odd:
        raise InputError(f"An editor would read {odd[:80]!r} as a variable of yours, so it cannot be exported.")
    editor = {
        "extensions": ["ms-python.python"],
        "settings": {
            "python.defaultInterpreterPath": f"{what.mounts[0][0] if what.mounts else '/opt/python'}/bin/python"
        },
    }
    container = {
        "name": what.cell.id,
        "image": what.image,
        "workspaceMount": f"source=${{localWorkspaceFolder}},target={MOUNTED},type=bind",
        "workspaceFolder": MOUNTED,
        "containerUser": calling_user(rootless=False),
        "containerEnv": {
            name: f"${{localEnv:{name}}}" if value is None else value for name, value in what.variables.items()
        },
        "runArgs": [
            f"--shm-size={SHARED_MEMORY}",
            *(_devcontainer_mount(*mount) for mount in what.all_mounts),
            *(f"--publish={port}" for port in what.saved_ports),
        ],
        "hostRequirements": {"gpu": gpus and "optional"},  # the editor then adds --gpus if the engine has any
        "customizations": {"vscode": editor},
    }
    return json.dumps(container, indent=2) + "\n"


def _check_lock(lock_file: Path, advice: str) -> str:
    """Return the lines that stop a job if the lock file is no longer as it is now."""
    file = shlex.quote(str(lock_file.absolute()))
    if not lock_file.is_file():
        return _CHECK_LOCK.format(test=f"[ -e {file} ]", advice=advice)
    digest = hashlib.sha256(lock_file.read_bytes()).hexdigest()
    return _CHECK_LOCK.format(test=f"[ \"$(sha256sum < {file})\" != '{digest}  -' ]", advice=advice)


def host_job(cell: Cell, matrix_file: Path, lock_file: Path, gpus: bool) -> str:
    """Write a Slurm job that starts this tfmatrix, which checks the environment on the node's own GPU.

    If there is no lock file yet, the first job makes it.
    """
    settings = (name for name in ("TFMATRIX_FOLDERS", "XDG_CACHE_HOME") if name in os.environ)
    tfmatrix = [sys.executable, "-P", "-m", "tfmatrix"]
    options = ["-f", str(matrix_file), "--cell", cell.id, "--gpu", "require" if gpus else "off"]
    check_lock = ""
    if lock_file.is_file():
        options.append("--locked")
        check_lock = _check_lock(lock_file, "Run tfmatrix env, and export it again.")
    return (_SBATCH + _ON_THE_HOST).format(
        id=cell.id,
        gpus=_ONE_GPU if gpus else "",
        for_gpu=" --gpu NAME" if gpus else "",
        settings="".join(f"export {name}={shlex.quote(str(Path(os.environ[name]).resolve()))}\n" for name in settings),
        check_lock=check_lock,
        tfmatrix=shlex.join(tfmatrix),
        matrix=shlex.quote(str(matrix_file)),
        run=shlex.join([*tfmatrix, "run", "--no-docker", *options, "--"]),
    )


def _apptainer_variable(name: str, value: str | None) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise InputError(f"A shell cannot set the variable {name[:80]!r}, which is under `run` in the matrix file.")
    if value is None:
        return f'[ -z "${{{name}+set}}" ] || export APPTAINERENV_{name}="${name}"\n'
    return f"export APPTAINERENV_{name}={shlex.quote(value)}\n"


def apptainer_job(what: Runnable, inputs: str, lock_file: Path, gpus: bool) -> str:
    """Write a Slurm job that runs the image under Apptainer.

    `inputs` is the label of the image as the project now stands.
    """
    variables = {name: value for name, value in what.variables.items() if name != "HOME"}
    binds = [f"{source}:{target}{':ro' if read_only else ''}" for source, target, read_only in what.saved_mounts]
    odd = next((text for text in binds if not _is_path(text) or "," in text), None)
    if odd:
        raise InputError(f"Apptainer cannot mount {odd[:80]!r}, which is under `run` in the matrix file.")
    options = "".join(f" --bind {shlex.quote(text)}" for text in binds)
    apptainer = f'apptainer exec {"--nv " if gpus else ""}--cleanenv --no-eval --bind "$PWD:{MOUNTED}"{options} $sif'
    return (_SBATCH + _IN_APPTAINER).format(
        id=what.cell.id,
        source=shlex.quote(f"docker://{what.image}" if "/" in what.image else f"docker-daemon:{what.image}"),
        inputs=inputs,
        check_lock=_check_lock(lock_file, "Build the image, and run tfmatrix export again."),
        variables="".join(_apptainer_variable(name, value) for name, value in variables.items()),
        gpus=_ONE_GPU if gpus else "",
        apptainer=apptainer,
        require=" --gpu require" if gpus else "",
        check_gpu=_CHECK_GPU.format(apptainer=apptainer) if gpus else "",
    )
