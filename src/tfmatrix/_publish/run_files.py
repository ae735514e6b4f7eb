"""Files that run a cell's image with other tools."""

import hashlib
import json
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tfmatrix._core.cells import Cell
from tfmatrix._engine.foreground import JUPYTER_IN_A_CONTAINER, MOUNTED, SHARED_MEMORY, calling_user, python_path

_SBATCH = """\
#!/bin/sh
#SBATCH --job-name={id}
{gpus}#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=01:00:00
# sbatch THIS_FILE python train.py; or with no Slurm, sh THIS_FILE python train.py. With no command, it validates.
"""
_IN_A_FOLDER = """\
# If the nodes have no network, first run this on a login node: tfmatrix env {id}{for_gpu}
set -eu
{settings}[ $# -gt 0 ] || exec {tfmatrix} env -f {matrix} {id}
exec {tfmatrix} run --no-docker -f {matrix} --cell {id} --gpu {use} -- "$@"
"""
_IN_APPTAINER = """\
# If the nodes have no network, run it once on a login node, which makes the .sif file.
set -eu
if [ -e {lock} ] && [ "$(sha256sum < {lock})" != '{lock_hash}  -' ]; then
    echo "The packages have changed. Build the image, and run tfmatrix export again." >&2 && exit 1
fi
sif={id}-{inputs}.sif
if [ ! -e $sif ]; then
    apptainer build $$.$sif {source}
    if ! apptainer inspect $$.$sif | grep -q {inputs}; then
        rm $$.$sif && echo "The image is older or newer than this file. Build it, and export this again." >&2 && exit 1
    fi
    mv $$.$sif $sif
fi
[ $# -gt 0 ] || set -- tfmatrix-validate
# --cleanenv keeps this machine's Python and CUDA settings out. The GPUs that Slurm chose must still get in.
[ -z "${{CUDA_VISIBLE_DEVICES+set}}" ] || export APPTAINERENV_CUDA_VISIBLE_DEVICES="$CUDA_VISIBLE_DEVICES"
export APPTAINERENV_CUDA_CACHE_PATH="$HOME/.nv/ComputeCache"
{python_path}exec apptainer exec {nv}--cleanenv --bind "$PWD:{mounted}" $sif "$@"
"""


@dataclass(frozen=True)
class Runnable:
    cell: Cell
    image: str
    live_folders: Sequence[str]
    """From the mounted folder: the project's own code, of which the image has only an older copy."""
    mounts: Sequence[tuple[str, bool]] = ()
    """Where the cell is a folder: what is mounted where it is, and whether it is read-only."""
    folder_variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def variables(self) -> dict[str, str]:
        """The calling user has no home in the image, but for Jupyter's."""
        home = {
            **self.folder_variables,
            **({} if self.cell.flavour == "jupyter" and not self.mounts else {"HOME": "/tmp"}),
        }
        return home | ({"PYTHONPATH": python_path(self.live_folders)} if self.live_folders else {})


def compose_file(what: Runnable, gpus: bool) -> str:
    """Compose cannot ask for a GPU only if there is one, so the file has a second service that asks for none."""
    cell, variables = what.cell, {name: value.replace("$", "$$") for name, value in what.variables.items()}
    on_cpu = {
        "image": what.image,
        "user": f"${{TFMATRIX_USER:-{calling_user(rootless=False)}}}",
        "environment": variables | {"NVIDIA_VISIBLE_DEVICES": "void"},
        "volumes": [
            f".:{MOUNTED}",
            *(f"{path}:{path}{':ro' * read_only}".replace("$", "$$") for path, read_only in what.mounts),
        ],
        **({"command": JUPYTER_IN_A_CONTAINER} if cell.flavour == "jupyter" and what.mounts else {}),
        "working_dir": MOUNTED,
        "shm_size": f"{SHARED_MEMORY}b",
        **({"ports": ["127.0.0.1:8888:8888"]} if cell.flavour == "jupyter" else {"stdin_open": True, "tty": True}),
    }
    devices = [{"driver": "nvidia", "count": "all", "capabilities": ["gpu"]}]
    on_gpus = {**on_cpu, "environment": variables, "deploy": {"resources": {"reservations": {"devices": devices}}}}
    services = {"tensorflow": on_gpus, "cpu": {**on_cpu, "profiles": ["cpu"]}} if gpus else {"tensorflow": on_cpu}
    return yaml.safe_dump({"services": services}, sort_keys=False)


def devcontainer_file(what: Runnable, gpus: bool) -> str:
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
        "containerEnv": what.variables,
        "runArgs": [
            f"--shm-size={SHARED_MEMORY}",
            *(f"--volume={path}:{path}{':ro' * read_only}" for path, read_only in what.mounts),
        ],
        "hostRequirements": {"gpu": gpus and "optional"},  # the editor then adds --gpus if the engine has any
        "customizations": {"vscode": editor},
    }
    return json.dumps(container, indent=2) + "\n"


def folder_job(cell: Cell, matrix_file: Path, gpus: bool) -> str:
    """It starts this tfmatrix, which checks the folder on the node's own GPU."""
    settings = (name for name in ("TFMATRIX_FOLDERS", "XDG_CACHE_HOME") if name in os.environ)
    return (_SBATCH + _IN_A_FOLDER).format(
        id=cell.id,
        gpus="#SBATCH --gres=gpu:1\n" * gpus,
        for_gpu=" --gpu NAME" * gpus,
        settings="".join(f"export {name}={shlex.quote(str(Path(os.environ[name]).resolve()))}\n" for name in settings),
        tfmatrix=shlex.join([sys.executable, "-P", "-m", "tfmatrix"]),
        matrix=shlex.quote(str(matrix_file)),
        use="auto" if gpus else "off",
    )


def apptainer_job(what: Runnable, inputs: str, lock_file: Path, gpus: bool) -> str:
    """`inputs` is the label of the image as the project now stands."""
    path = what.variables.get("PYTHONPATH")
    return (_SBATCH + _IN_APPTAINER).format(
        id=what.cell.id,
        source=shlex.quote(f"docker://{what.image}" if "/" in what.image else f"docker-daemon:{what.image}"),
        inputs=inputs,
        lock=shlex.quote(str(lock_file)),
        lock_hash=hashlib.sha256(lock_file.read_bytes() if lock_file.is_file() else b"").hexdigest(),
        mounted=MOUNTED,
        python_path=f"export APPTAINERENV_PYTHONPATH={shlex.quote(path)}\n" if path else "",
        gpus="#SBATCH --gres=gpu:1\n" * gpus,
        nv="--nv " * gpus,
    )
