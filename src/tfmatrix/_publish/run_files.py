"""Files that run a cell's image with other tools."""

import hashlib
import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from tfmatrix._core.cells import Cell
from tfmatrix._engine.foreground import MOUNTED, SHARED_MEMORY, calling_user, python_path

_SLURM = """\
#!/bin/sh
#SBATCH --job-name={id}
{gpus}#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=01:00:00
# sbatch THIS_FILE python train.py; or with no Slurm, sh THIS_FILE python train.py. With no command, it validates.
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
    inputs: str
    lock_file: Path

    @property
    def variables(self) -> dict[str, str]:
        """The calling user has no home in the image, but for Jupyter's."""
        home = {} if self.cell.flavour == "jupyter" else {"HOME": "/tmp"}
        return home | ({"PYTHONPATH": python_path(self.live_folders)} if self.live_folders else {})


def compose_file(what: Runnable, gpus: bool) -> str:
    """Compose cannot ask for a GPU only if there is one, so the file has a second service that asks for none."""
    cell, variables = what.cell, {name: value.replace("$", "$$") for name, value in what.variables.items()}
    on_cpu = {
        "image": what.image,
        "user": f"${{TFMATRIX_USER:-{calling_user(rootless=False)}}}",
        "environment": variables | {"NVIDIA_VISIBLE_DEVICES": "void"},
        "volumes": [f".:{MOUNTED}"],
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
        "settings": {"python.defaultInterpreterPath": "/opt/python/bin/python"},
    }
    container = {
        "name": what.cell.id,
        "image": what.image,
        "workspaceMount": f"source=${{localWorkspaceFolder}},target={MOUNTED},type=bind",
        "workspaceFolder": MOUNTED,
        "containerUser": calling_user(rootless=False),
        "containerEnv": what.variables,
        "runArgs": [f"--shm-size={SHARED_MEMORY}"],
        "hostRequirements": {"gpu": gpus and "optional"},  # the editor then adds --gpus if the engine has any
        "customizations": {"vscode": editor},
    }
    return json.dumps(container, indent=2) + "\n"


def slurm_file(what: Runnable, gpus: bool) -> str:
    path = what.variables.get("PYTHONPATH")
    return _SLURM.format(
        id=what.cell.id,
        source=shlex.quote(f"docker://{what.image}" if "/" in what.image else f"docker-daemon:{what.image}"),
        inputs=what.inputs,
        lock=shlex.quote(str(what.lock_file)),
        lock_hash=hashlib.sha256(what.lock_file.read_bytes() if what.lock_file.is_file() else b"").hexdigest(),
        mounted=MOUNTED,
        python_path=f"export APPTAINERENV_PYTHONPATH={shlex.quote(path)}\n" if path else "",
        gpus="#SBATCH --gres=gpu:1\n" * gpus,
        nv="--nv " * gpus,
    )
