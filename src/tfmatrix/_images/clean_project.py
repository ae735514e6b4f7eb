"""`tfmatrix clean`: remove from the engine and the cache what runs in one folder made, and nothing else."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from tfmatrix._core.errors import NoEngineError
from tfmatrix._core.prefix_changes import remove_unless_used
from tfmatrix._core.prefixes import Prefix, project_prefixes
from tfmatrix._core.progress import Note
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine import containers
from tfmatrix._engine.base import BOOTSTRAPPED
from tfmatrix._engine.client import Engine, engine_errors
from tfmatrix._engine.foreground import run_prefix
from tfmatrix._engine.image_store import stage_tags
from tfmatrix._engine.kernel_cache import remove_kernels
from tfmatrix._engine.ledger import Ledger
from tfmatrix._environment.trial_folder import remove_trial_folder
from tfmatrix._install.store import free_store, remove_abandoned_prefixes
from tfmatrix._oci.layer_cache import LayerCache


def _unfinished_steps(engine: Engine, ledger: Ledger) -> list[str]:
    """Find the images that killed builds left.

    The engine finishes a step after its client was killed. Its image is the child of one that only we build on.
    """
    named = {image_id[7:19] for image_id in ledger.tags.values()}
    ours = {*ledger.steps, *(image_id[7:19] for image_id in ledger.stages.values())} - named
    return [image for image, parent in engine.dangling().items() if parent[7:19] in ours]


def _is_alive(process_id: int) -> bool:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(process_id, 0)
        return True
    return False


def _remove_commands(engine: Engine, note: Note) -> None:
    """Remove the containers of `tfmatrix run`, unless a command is still waiting for them."""
    prefix = run_prefix(engine.workspace_id)
    for container in engine.api.containers(all=True, filters={"name": prefix}):
        name = container["Names"][0].lstrip("/")
        if _is_alive(int(name.removeprefix(prefix).partition("-")[0])):
            note(f"Kept the container {name}: `tfmatrix run` is using it.")
        else:
            containers.remove_container(engine, container["Id"])
            note(f"Removed the container {name}, which a killed `tfmatrix run` left.")


def _remove_folders(workspace: Workspace, note: Note) -> bool:
    """Remove the project's prefixes. Return True if it had any."""
    paths = sorted(filter(Path.is_dir, project_prefixes(workspace).glob("tf*")))
    kept = False
    for path in paths:
        user = remove_unless_used(Prefix(path))
        note(f"Kept {path}: {user}." if user else f"Removed {path}.")
        kept = kept or bool(user)
    if not kept:
        shutil.rmtree(project_prefixes(workspace), ignore_errors=True)
        shutil.rmtree(workspace.state / "compiled", ignore_errors=True)
    remove_abandoned_prefixes()
    free_store()
    return bool(paths)


def clean_project(workspace: Workspace, note: Note, *, base: bool, keep_images: bool) -> None:
    with workspace.exclusive(note), engine_errors():
        LayerCache(workspace).release()
        remove_trial_folder(workspace)
        if keep_images:
            free_store()
            return
        had_folders = _remove_folders(workspace, note)
        try:
            engine = Engine(workspace.id)
            ledger = Ledger(workspace)
        except NoEngineError:
            if had_folders and not Ledger(workspace).tags:
                return
            raise
        containers.remove_leftovers(engine)
        _remove_commands(engine, note)
        remove_kernels(engine)
        # A tag that has since been moved to another image is no longer ours.
        tags = [tag for tag, image_id in ledger.tags.items() if engine.image_id(tag) == image_id]
        tags += stage_tags(engine)
        if base and engine.image_id(BOOTSTRAPPED):
            tags.append(BOOTSTRAPPED)
        unfinished = _unfinished_steps(engine, ledger)
        for tag in tags:
            note(f"Removed {tag}." if engine.remove(tag) else f"Kept {tag}: a container uses it.")
        for image_id in (*unfinished, *reversed(ledger.stages.values()), *ledger.steps):
            engine.remove_untagged(image_id)
