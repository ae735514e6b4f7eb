"""`tfmatrix render`: write each cell's Dockerfile and build context under build/."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfmatrix._common.open_project import Project
from tfmatrix._common.project_lock import project_lock
from tfmatrix._core.cells import Cell
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.progress import Note
from tfmatrix._core.stored import write_whole
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock.components import requests_of
from tfmatrix._lock.git_packages import fetch_archives
from tfmatrix._lock.lock_file import Lock
from tfmatrix._render.bake import bake_file
from tfmatrix._render.context import write_context
from tfmatrix._render.graph import Graph
from tfmatrix._render.stages import cell_graph, default_bases


def _github_address() -> str:
    """Return the address of the repository whose workflow runs this, if there is one."""
    address = f"{os.environ.get('GITHUB_SERVER_URL', '')}/{os.environ.get('GITHUB_REPOSITORY', '')}"
    if not re.fullmatch(r"https://[\w.:-]+/[\w.-]+/[\w.-]+", address):
        return ""
    return address


def write_contexts(
    project: Project, cells: Sequence[Cell], lock: Lock, bases: Mapping[str, str], host: HostSettings
) -> dict[str, Graph]:
    """Write each cell's Dockerfile and build context, and return its graph by its id."""
    source = _github_address()
    graphs = {cell.id: cell_graph(cell, lock, project.matrix.repository, bases, source) for cell in cells}
    fetch_archives(cells, lock)
    for cell_id, graph in graphs.items():
        write_context(project.workspace.folder / cell_id, graph.context, host.ca_certificates)
    return graphs


def render_contexts(project: Project, note: Note, *, locked: bool, bake: bool) -> list[Path]:
    """Return the paths of the Dockerfiles, and then that of the bake file if it is asked for."""
    workspace = project.workspace
    cells = project.chosen.cells
    with workspace.exclusive(note):
        lock = project_lock(project, locked=locked)
        if requests_of(cells, lock).keys() - lock.packages.keys():
            note("Some packages are not locked, so a build takes the newest that match. `tfmatrix lock` pins them.")
        graphs = write_contexts(project, cells, lock, default_bases(lock), read_host_settings())
        paths = [workspace.folder / cell_id / "Dockerfile" for cell_id in graphs]
        if bake:
            write_whole(workspace.bake_file, bake_file(graphs, None))
            paths.append(workspace.bake_file)
    return paths
