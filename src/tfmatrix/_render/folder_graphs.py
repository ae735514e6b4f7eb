"""The little that a folder needs of the engine: its Debian packages, and those of its packages that must be built."""

from collections.abc import Mapping

from tfmatrix._core.cells import Cell
from tfmatrix._lock.layers import Layer
from tfmatrix._render.files import base_scripts, pin_files, tool_scripts
from tfmatrix._render.graph import GatherStage, Graph, LayerStage, Stage, Step, layer_step
from tfmatrix._render.recipes import component_stage, tools_stage
from tfmatrix._render.tasks import Task, last_task


def debs_task(cell: Cell, layer: Layer, bases: Mapping[str, str]) -> Task:
    """Makes an image of the base with these packages."""
    source = component_stage("apt", cell, layer, tools_stage("tools"))
    steps = (Step("ENV NVIDIA_VISIBLE_DEVICES=void"), layer_step(source), Step("RUN /var/cache/tfmatrix/install-debs"))
    return last_task(
        Graph((source, Stage("with-apt", "${BASE}", steps)), base_scripts() | pin_files(cell, layer), bases), bases
    )


def packages_task(cell: Cell, layer: Layer, bases: Mapping[str, str]) -> Task:
    """Makes a layer that has these packages under opt/python."""
    tools = tools_stage("tools")
    source = component_stage(layer.component.name, cell, layer, tools)
    assert isinstance(source, GatherStage)
    stages = (tools, source, LayerStage("with-them", "${BASE}", source=source))
    return last_task(Graph(stages, tool_scripts() | pin_files(cell, layer), bases), bases).needs[source.name]
