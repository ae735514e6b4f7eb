"""Build and validate cells as images, for `run`."""

from collections.abc import Iterator
from pathlib import Path

from requests.utils import DEFAULT_CA_BUNDLE_PATH

from tfmatrix._common.open_project import Project
from tfmatrix._core.bases import is_plain_debian
from tfmatrix._core.progress import Progress
from tfmatrix._core.project_root import mounted_folder
from tfmatrix._engine.client import Engine
from tfmatrix._engine.gpu_request import GpuAccess
from tfmatrix._engine.kernel_cache import kernel_volume
from tfmatrix._environment.containers import Container
from tfmatrix._environment.environments import ImageEnvironment, Kind
from tfmatrix._environment.prepared import PreparedCell, PrepareOptions
from tfmatrix._host.settings import read_host_settings
from tfmatrix._images.build_cell import BuildOptions
from tfmatrix._images.build_images import build_images
from tfmatrix._prepare.editable_installs import editable_paths


def container_of(engine: Engine, image_id: str, gpus: GpuAccess | None) -> Container:
    ca_bundle = Path(read_host_settings().ca_bundle or DEFAULT_CA_BUNDLE_PATH).resolve()
    return Container(engine.workspace_id, image_id, gpus, engine.security_options, engine.is_rootless, str(ca_bundle))


def prepare_images(project: Project, options: PrepareOptions, progress: Progress) -> Iterator[PreparedCell]:
    """Build and validate the cells' images.

    A user who asks for the image gets exactly that. Otherwise git and curl are added to it.
    """
    build_options = BuildOptions(
        locked=options.locked,
        check_disk=options.check_disk,
        with_download_tools=options.kind is not Kind.IMAGE and is_plain_debian(project.matrix.base),
        to_run=True,
    )
    built = build_images(project, options.running, build_options, progress)
    for cell, result in zip(project.chosen.cells, built.report.cells, strict=True):
        if not result.image_id:
            yield PreparedCell(result, None)
            continue
        image_id = built.with_download_tools.get(result.image_id, result.image_id)
        environment = ImageEnvironment(
            flavour=cell.flavour,
            editable_paths=editable_paths(cell, mounted_folder(project.workspace.matrix_file)),
            container=container_of(built.engine, image_id, None if cell.cpu_only else built.gpus),
            kernel_volume=kernel_volume(built.engine).partition(":")[0],
        )
        yield PreparedCell(result, environment)
