"""The values that dockerfiles/cell.Dockerfile.j2 is rendered with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfmatrix._compat.images import driver_cuda
from tfmatrix._compat.retargeting import WHAT_WAS_CHANGED
from tfmatrix._compat.tables import TABLES, needs_driver
from tfmatrix._compat.toolchains import FIRST_HERMETIC, configure_settings
from tfmatrix._core.cells import Cell
from tfmatrix._core.versions import Version
from tfmatrix._lock.layers import usable_base_files
from tfmatrix._lock.survey import Survey, family
from tfmatrix._render.layer_inputs import LayerValues


@dataclass(frozen=True)
class CellValues:
    """The part of a cell that a template may see. The cell itself has paths, through which it could write files."""

    id: str
    flavour: str
    tensorflow: Version
    python: Version
    cuda: Version
    cudnn: Version


@dataclass(frozen=True)
class Account:
    """The user that the image runs as."""

    name: str
    uid: str
    gid: str
    lookup: str
    """The name or number by which the base may already know this user."""
    run_as: str


@dataclass(frozen=True)
class BaseCuda:
    """The CUDA files that a user's own base holds."""

    usable: Sequence[str]
    unfit: Sequence[str]
    """The families of the files that are wrong for the cell, such as libcudnn."""


@dataclass(frozen=True)
class TemplateValues:
    """A user's template may rely on `cell`, `repository` and `base`. The other values are private."""

    cell: CellValues
    repository: str
    base: str
    debian: str
    """The image that the installer runs in."""
    layers: Sequence[LayerValues]
    base_cuda: BaseCuda | None
    base_user: str
    account: Account | None
    has_server: bool
    """True if the image has a second TensorFlow, for the bridge."""
    is_retargeted: bool
    driver_cuda: str
    """The oldest CUDA that the host's driver must support."""
    cuda_build_settings: Mapping[str, str]
    description: str
    variables: Mapping[str, str]
    labels: Mapping[str, str]
    source: str = ""
    """The address of the project. GHCR gives that project's workflows access to an image that names it."""
    inputs: str = ""
    """The key of all that goes into the image."""
    template_sets_gpus: bool = False
    """True if the user's template sets NVIDIA_VISIBLE_DEVICES itself."""


def _account(cell: Cell) -> Account | None:
    user = cell.customisation.user
    name = "user"
    if cell.flavour == "jupyter":
        user = user or "1000"
        name = "jupyter"
    if not user:
        return None
    first, _, group = user.partition(":")
    if not first.isdecimal():
        return Account(name=first, uid="1000", gid="1000", lookup=first, run_as=first)
    gid = group or first
    return Account(name=name, uid=first, gid=gid, lookup=first, run_as=f"{first}:{gid}")


def _base_cuda(cell: Cell, survey: Survey | None) -> BaseCuda | None:
    """Describe the step that adopts the base's CUDA.

    A base with another user than root gets this step too, as the step also changes to root.
    """
    if not survey or not (survey.files or survey.user):
        return None
    usable = usable_base_files(cell, survey)
    unfit = set(map(family, survey.files)) - set(map(family, usable))
    return BaseCuda(usable, sorted(unfit))


def _cuda_build_settings(cell: Cell) -> dict[str, str]:
    if cell.flavour != "builder":
        return {}
    build = TABLES.cudnn_build(cell.cudnn, cell.cuda)
    assert build
    cudnn_patch = ".".join(build.release.split(".")[:3])
    settings = configure_settings(cell.tensorflow, cell.cuda, cudnn_patch, cell.builds_for)
    if cell.tensorflow < FIRST_HERMETIC:
        settings["TF_CUDA_PATHS"] = "/usr/local/cuda"
    return settings


def _description(cell: Cell) -> str:
    text = f"TensorFlow {cell.tensorflow}, Python {cell.python}, CUDA {cell.cuda} and cuDNN {cell.cudnn}"
    if cell.flavour == "builder":
        text = f"The toolchain for {text}; no TensorFlow is installed"
    if needs_driver(cell.tensorflow):
        text += "; it cannot be imported without an NVIDIA driver"
    for reason in cell.reasons:
        if reason.code == "bridge":
            text += f". {reason.message.removesuffix('.')}"
    if cell.is_retargeted:
        text += f". {WHAT_WAS_CHANGED}"
    return text


def template_values(
    cell: Cell, survey: Survey | None, layers: Sequence[LayerValues], repository: str, bases: Mapping[str, str]
) -> TemplateValues:
    return TemplateValues(
        cell=CellValues(cell.id, cell.flavour, **cell.versions),
        repository=repository,
        base=bases["BASE"],
        debian=bases["DEBIAN"],
        layers=layers,
        base_cuda=_base_cuda(cell, survey),
        base_user=survey.user if survey else "",
        account=_account(cell),
        has_server=cell.has_server,
        is_retargeted=cell.is_retargeted,
        driver_cuda=driver_cuda(cell),
        cuda_build_settings=_cuda_build_settings(cell),
        description=_description(cell),
        variables=dict(cell.customisation.env),
        labels=dict(cell.customisation.labels),
    )
