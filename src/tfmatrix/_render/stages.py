"""Turn a cell into the graph of its image. The same input gives the same bytes."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import TypeVar

from tfmatrix._compat.images import driver_cuda
from tfmatrix._compat.retargeting import WHAT_WAS_CHANGED
from tfmatrix._compat.tables import TABLES
from tfmatrix._compat.toolchains import FIRST_HERMETIC, configure_settings
from tfmatrix._core.bases import installer_base
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError
from tfmatrix._core.host_settings import MIRROR_ARGS
from tfmatrix._core.stored import read_with_run_bit
from tfmatrix._install.layout import SERVER
from tfmatrix._install.recipe import key_of
from tfmatrix._lock.layers import Layer, layers, usable_base_files
from tfmatrix._lock.lock_file import Lock
from tfmatrix._lock.recipes import image_recipes
from tfmatrix._lock.survey import Survey, family
from tfmatrix._render.blocks import Section, read_block
from tfmatrix._render.files import named_files, scripts
from tfmatrix._render.graph import FilesStage, GatherStage, Graph, LayerStage, SettingsStage, Stage, Step, copy_step
from tfmatrix._render.own_stages import INSTALL_DEBS, debs_stage, recipe_stage, script_stage, tools_stage, unpacked_size
from tfmatrix._render.probe_files import CLAIMS_FILE, checks_key, installed_probe
from tfmatrix._render.tasks import last_task
from tfmatrix._render.templates import fill_blocks

CELL_LABEL, INPUTS_LABEL = "io.tfmatrix.cell", "io.tfmatrix.inputs"
RETARGETED_LABEL = "io.tfmatrix.retargeted"


_Kind = TypeVar("_Kind", bound=Stage)

_GPUS = "NVIDIA_VISIBLE_DEVICES"
_NO_GPUS_YET = Step(f"ENV {_GPUS}=void")
"""Until the last stage. Where NVIDIA's runtime is the default, a RUN with GPUs leaves the driver's files behind."""


class _Stages:
    """The stages of one Dockerfile, and their files, as they are added. `top` is the image so far."""

    def __init__(self, blocks: Mapping[str, list[Section]]) -> None:
        self.all: list[Stage] = []
        self.files = scripts().copy()
        self.top: Stage | str = "${BASE}"
        self._blocks = blocks

    def name(self, wanted: str) -> str:
        """Our stage gives way if a user's has the same name."""
        taken = any(section.name == wanted for sections in self._blocks.values() for section in sections)
        return self.name(f"tfmatrix-{wanted}") if taken else wanted

    def add(self, stage: _Kind) -> _Kind:
        self.all.append(stage)
        return stage

    def add_users_stages(self, block: str) -> None:
        for section in self._blocks[block][1:]:
            self.add(section.stage(self.all))

    def put_on_top(self, name: str, *steps: Step, block: str = "") -> None:
        steps += (self._blocks[block][0].step(self.all),) if block else ()
        self.top = self.add(Stage(self.name(name), self.top, steps))
        if block:
            self.add_users_stages(block)

    def put_gathered(self, source: GatherStage, size: int = 0) -> None:
        self.top = self.add(LayerStage.of(self.name(f"with-{source.name}"), self.top, source, size))

    def put_script(self, name: str, script: str, comment: str) -> None:
        self.put_gathered(self.add(script_stage(self.name(name), self.top, script, comment)))

    def put_layer(self, layer: Layer, source: GatherStage) -> None:
        name, size = layer.component.name, unpacked_size(layer)
        if name == "python":
            self.put_script("system", "system-files", "The loader's cache, and the profile")
            self.put_on_top("stack", _NO_GPUS_YET, block="stack")
        if layer.replaces:
            names = shlex.join(pin.name for pin in layer.replaces)
            self.put_on_top("without-replaced", Step(f"RUN python -B -m pip uninstall --quiet --yes {names}"))
        self.put_gathered(source, size)
        if name == "apt":
            self.put_on_top("installed", INSTALL_DEBS)
        if name == "server":
            self.put_script("server-bytecode", f"compile-modules /opt/python/{SERVER}", "For the bridge's own Python")
        if name in ("dependencies", "pip", "sources"):
            self.put_script(f"{name}-bytecode", "compile-modules", "Only the image's own Python can compile this")


def _adopt_cuda(cell: Cell, survey: Survey) -> tuple[Step, ...]:
    usable = usable_base_files(cell, survey)
    unfit = sorted({*map(family, survey.files)} - {*map(family, usable)})
    command = " \\\n    ".join([" --drop ".join(["/opt/tfmatrix/adopt-cuda", *unfit]), *usable])
    return Step("USER 0"), _NO_GPUS_YET, copy_step("base/adopt-cuda", "/opt/tfmatrix/"), Step(f"RUN {command}")


def _builders_settings(cell: Cell) -> dict[str, str]:
    """The answers to TensorFlow's configure script."""
    build, clang = TABLES.cudnn_build(cell.cudnn, cell.cuda), "/opt/toolchain/bin/clang"
    assert build
    return {
        "PYTHON_BIN_PATH": "/opt/python/bin/python",
        "PYTHON_LIB_PATH": f"/opt/python/lib/python{cell.python}/site-packages",
        **dict.fromkeys(("TF_PYTHON_VERSION", "HERMETIC_PYTHON_VERSION"), cell.python),
        **dict.fromkeys(("TF_NEED_ROCM", "TF_NEED_TENSORRT", "TF_SET_ANDROID_WORKSPACE"), "0"),
        **dict.fromkeys(("TF_NEED_CLANG", "TF_CUDA_CLANG"), "1"),
        **dict.fromkeys(("CLANG_COMPILER_PATH", "CLANG_CUDA_COMPILER_PATH"), clang),
        "CC_OPT_FLAGS": "-Wno-sign-compare",
        **({"TF_CUDA_PATHS": "/usr/local/cuda"} if cell.tensorflow < FIRST_HERMETIC else {}),
        **configure_settings(cell.tensorflow, cell.cuda, ".".join(build.release.split(".")[:3]), cell.builds_for),
    }


def _stages(cell: Cell, lock: Lock, blocks: Mapping[str, list[Section]], labels: Mapping[str, str]) -> _Stages:
    """First a stage to gather each component, and then a stage per layer, from the most shared to the least."""
    stages, recipes, gathered = _Stages(blocks), image_recipes(cell, lock), []
    tools = stages.add(tools_stage(stages.name("tools")))
    for layer in layers(cell, lock):
        name, recipe = stages.name(layer.component.name), recipes.get(layer.component.name)
        source, files = (
            recipe_stage(name, recipe, named_files(cell, recipe), tools, layer) if recipe else debs_stage(name, layer)
        )
        gathered.append((layer, stages.add(source)))
        stages.files |= files
    stages.add_users_stages("stages")
    if lock.survey and (lock.survey.files or lock.survey.user):
        stages.put_on_top("on-base", *_adopt_cuda(cell, lock.survey))
    for layer, source in gathered:
        stages.put_layer(layer, source)
    if blocks["image"] != [Section("")]:
        stages.put_on_top("extended", block="image")
    stages.files |= installed_probe(cell, lock)
    checks = key_of(checks_key(), stages.files[CLAIMS_FILE])
    stages.top = stages.add(
        FilesStage(stages.name("with-probe"), stages.top, (copy_step("probe/", "/"),), identity=checks)
    )
    if blocks["start"] != [Section("")]:
        stages.put_on_top("started", block="start")
    theirs = any(_GPUS in section.text for name in ("stack", "image", "start") for section in blocks[name])
    variables = ({} if theirs else {_GPUS: "all"}) | (_builders_settings(cell) if cell.flavour == "builder" else {})
    stages.add(SettingsStage(stages.name("image"), stages.all[-1], variables=variables, labels=labels))
    return stages


def _labels(cell: Cell, base: str, inputs: str, source: str) -> dict[str, str]:
    stack = f"TensorFlow {cell.tensorflow}, Python {cell.python}, CUDA {cell.cuda} and cuDNN {cell.cudnn}"
    stack = f"The toolchain for {stack}; no TensorFlow is installed" if cell.flavour == "builder" else stack
    stack += "; it cannot be imported without an NVIDIA driver" if cell.tensorflow < "1.14" else ""
    stack += "".join(f". {reason.message[:-1]}" for reason in cell.reasons if reason.code == "bridge")
    stack += f". {WHAT_WAS_CHANGED}" if cell.is_retargeted else ""
    about = {"title": f"TensorFlow {cell.tensorflow} for NVIDIA GPUs", "description": stack, "version": cell.id}
    about |= {"base.name": base, "source": source}
    standard = {f"org.opencontainers.image.{name}": value for name, value in about.items() if value}
    changed = {RETARGETED_LABEL: "true"} if cell.is_retargeted else {}
    return {**standard, **changed, CELL_LABEL: cell.id, INPUTS_LABEL: inputs}


def _refuse_mistakes(template: Path | None, before_stages: Section, image: Stage) -> None:
    if stray := [keyword for keyword, _ in before_stages.instructions if keyword != "ARG"]:
        raise InputError(f"{template}: in the block `stages`, {stray[0]} comes before any FROM.")
    declared = {name for stage in image.ancestry for step in stage.steps for name in step.arguments}
    if leaked := sorted(declared & set(MIRROR_ARGS)):
        raise InputError(
            f"{template}: ARG {leaked[0]} would put the address, and any password in it, in the image's history."
            " Download in a stage of the block `stages`, and copy from that."
        )


def _account(cell: Cell) -> dict[str, object]:
    """For the template: the name, number and group of the user to add, and how the image names that user."""
    is_server = cell.flavour == "jupyter"
    first, _, group = (cell.extras.user or "1000" * is_server).partition(":")
    if not first.isdecimal():
        return {"account": first and (first, 1000, 1000), "run_as": first}
    return {
        "account": ("jupyter" if is_server else "user", first, group or first),
        "run_as": f"{first}:{group or first}",
    }


def _graph(cell: Cell, lock: Lock, repository: str, bases: Mapping[str, str], labels: Mapping[str, str]) -> Graph:
    template = cell.extras.template
    texts = fill_blocks(
        template,
        cell=SimpleNamespace(id=cell.id, flavour=cell.flavour, **cell.versions),  # a Path could write files
        repository=repository,
        base=bases["BASE"],
        base_user=lock.survey and lock.survey.user,
        driver_cuda=driver_cuda(cell),
        **_account(cell),
    )
    heading = texts.pop("heading")
    blocks = {name: read_block(text) if template else [Section(text)] for name, text in texts.items()}
    stages, before_stages = _stages(cell, lock, blocks, labels), blocks["stages"][0]
    _refuse_mistakes(template, before_stages, stages.all[-1])
    theirs = {f"files/{name}": read_with_run_bit(path) for name, path in cell.extras.files if template}
    preamble = before_stages.text and f"{before_stages.text}\n"
    return Graph(tuple(stages.all), stages.files | theirs, bases, f"{repository}:{cell.id}", f"{heading}\n", preamble)


def default_bases(lock: Lock) -> dict[str, str]:
    return {"BASE": lock.base_reference, "DEBIAN": installer_base(lock.base_reference)}


def inputs_key(cell: Cell, lock: Lock) -> str:
    """The key of the cell's image as the lock names its base, so it is the same on every machine."""
    bases = default_bases(lock)
    return last_task(_graph(cell, lock, "", bases, {CELL_LABEL: cell.id}), bases).key


def cell_graph(cell: Cell, lock: Lock, repository: str, bases: Mapping[str, str], source: str = "") -> Graph:
    """`source` is the address of the project. GHCR gives that project's workflows access to an image that names it."""
    return _graph(cell, lock, repository, bases, _labels(cell, bases["BASE"], inputs_key(cell, lock), source))
