"""Turn a cell into its Dockerfile and the graph of its image. The same input gives the same bytes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tfmatrix._core.bases import installer_base
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import InputError
from tfmatrix._core.host_settings import MIRROR_ARGS
from tfmatrix._core.stored import read_with_run_bit
from tfmatrix._install.recipe import key_of
from tfmatrix._lock.layers import layers
from tfmatrix._lock.lock_file import Lock
from tfmatrix._lock.recipes import image_recipes
from tfmatrix._render.blocks import Section, read_block
from tfmatrix._render.context import Context
from tfmatrix._render.files import named_files, scripts
from tfmatrix._render.graph import Graph, SettingsStage, Stage
from tfmatrix._render.layer_inputs import LayerInputs, layer_inputs
from tfmatrix._render.probe_files import CLAIMS_FILE, checks_key, installed_probe, start_hook
from tfmatrix._render.read_graph import read_graph
from tfmatrix._render.tasks import last_task
from tfmatrix._render.template_values import template_values
from tfmatrix._render.templates import CELL_TEMPLATE, render_own, render_users_blocks

CELL_LABEL = "io.tfmatrix.cell"
INPUTS_LABEL = "io.tfmatrix.inputs"
RETARGETED_LABEL = "io.tfmatrix.retargeted"


def _layer_inputs(cell: Cell, lock: Lock) -> list[LayerInputs]:
    recipes = image_recipes(cell, lock)
    inputs = []
    for layer in layers(cell, lock):
        recipe = recipes.get(layer.component.name)
        inputs.append(layer_inputs(layer, recipe, named_files(cell, recipe)))
    return inputs


def _build_context(cell: Cell, lock: Lock, inputs: list[LayerInputs]) -> Context:
    files = scripts() | installed_probe(cell, lock)
    for layer in inputs:
        files |= layer.files
    if cell.customisation.template:
        files |= {f"files/{name}": read_with_run_bit(path) for name, path in cell.customisation.files}
    return files


def _refuse_mistakes(template: Path, before_stages: Section, image: Stage) -> None:
    stray = [keyword for keyword, _ in before_stages.instructions if keyword != "ARG"]
    if stray:
        raise InputError(f"{template}: in the block `stages`, {stray[0]} comes before any FROM.")
    declared = {name for stage in image.ancestry for step in stage.steps for name in step.arguments}
    leaked = sorted(declared.intersection(MIRROR_ARGS))
    if leaked:
        raise InputError(
            f"{template}: ARG {leaked[0]} would put the address, and any password in it, in the image's history."
            " Download in a stage of the block `stages`, and copy from that."
        )


def _graph(cell: Cell, lock: Lock, repository: str, bases: Mapping[str, str], source: str, inputs_label: str) -> Graph:
    inputs = _layer_inputs(cell, lock)
    files = _build_context(cell, lock, inputs)
    probe_key = key_of(checks_key(), files[CLAIMS_FILE], start_hook())
    values = template_values(cell, lock.survey, [layer.values for layer in inputs], repository, bases)
    values = replace(values, source=source, inputs=inputs_label)

    template = cell.customisation.template
    if not template:
        outline, texts = render_own(CELL_TEMPLATE, vars(values))
        blocks = {name: [Section(text)] for name, text in texts.items()}
        return read_graph(outline, texts, blocks, inputs, files, probe_key)

    texts = render_users_blocks(template, vars(values))
    blocks = {name: read_block(text) for name, text in texts.items()}
    sets_gpus = any("NVIDIA_VISIBLE_DEVICES" in texts[name] for name in ("stack", "image", "start"))
    outline, _ = render_own(CELL_TEMPLATE, vars(replace(values, template_sets_gpus=sets_gpus)))
    graph = read_graph(outline, texts, blocks, inputs, files, probe_key)
    _refuse_mistakes(template, blocks["stages"][0], graph.stages[-1])
    return graph


def default_bases(lock: Lock) -> dict[str, str]:
    return {"BASE": lock.base_reference, "DEBIAN": installer_base(lock.base_reference)}


def inputs_key(cell: Cell, lock: Lock) -> str:
    """Return the key of all that goes into the cell's image, except our own labels. It is the same on every machine."""
    bases = default_bases(lock)
    image = last_task(_graph(cell, lock, "", bases, source="", inputs_label=""), bases)
    assert isinstance(image.stage, SettingsStage)
    beneath = [task.key for task in image.needs.values()]
    return key_of(cell.id, image.stage.variables, beneath, *cell.customisation.labels)


def cell_graph(cell: Cell, lock: Lock, repository: str, bases: Mapping[str, str], source: str = "") -> Graph:
    """Return the graph of the cell's image. `source` is the address of the project, for the image's label."""
    graph = _graph(cell, lock, repository, bases, source, inputs_key(cell, lock))
    return replace(graph, tag=f"{repository}:{cell.id}")
