"""Run one of the scripts in dockerfiles/base/ in a container of the base."""

from collections.abc import Sequence

from tfmatrix._engine import containers
from tfmatrix._engine.base import Base
from tfmatrix._engine.classic import BuildSettings, failure
from tfmatrix._engine.client import Engine
from tfmatrix._render.context import CA_FILE
from tfmatrix._render.files import base_scripts


def run_in_base(engine: Engine, base: Base, settings: BuildSettings, command: Sequence[str]) -> str:
    """The script's output. Raises StepError if it fails."""
    host, (script, *arguments) = settings.host, command
    files = {f"tfmatrix/{path}": data for path, data in (base_scripts() | {CA_FILE: host.ca_certificates}).items()}
    job = containers.Job(
        ["sh", f"/tmp/tfmatrix/base/{script}", *arguments],
        files,
        user="0",
        network=settings.network,
        environment=host.build_args,
    )
    done = containers.run(engine, base.image_id, job, settings.timeout)
    if done.status:
        raise failure(host, f"In {base.name}, {script} failed", done.stderr.splitlines())
    return done.stdout
