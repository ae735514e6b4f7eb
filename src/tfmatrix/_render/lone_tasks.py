"""The tasks that are no part of a cell's image: the installer's tools, and what a folder needs of the engine."""

from collections.abc import Mapping

from tfmatrix._install.recipe import Wheels
from tfmatrix._lock.layers import Layer
from tfmatrix._render.context import Context
from tfmatrix._render.files import scripts
from tfmatrix._render.graph import Graph, LayerStage, Stage, Step
from tfmatrix._render.own_stages import INSTALL_DEBS, debs_stage, recipe_stage, tools_stage
from tfmatrix._render.tasks import Task, last_task


def tools_task(debian_id: str) -> Task:
    return last_task(Graph((tools_stage("tools"),), scripts(), {}), {"DEBIAN": debian_id})


def debs_task(layer: Layer, bases: Mapping[str, str]) -> Task:
    """Makes an image of the base with these packages."""
    source, pins = debs_stage("apt", layer)
    below = LayerStage.of("with-apt", "${BASE}", source)
    top = Stage("installed", below, (Step("USER 0\nENV NVIDIA_VISIBLE_DEVICES=void"), INSTALL_DEBS))
    return last_task(Graph((source, below, top), scripts() | pins, bases), bases)


def packages_task(recipe: Wheels, beside: Context, bases: Mapping[str, str]) -> Task:
    """Makes a layer that has these packages under opt/python."""
    source, files = recipe_stage("packages", recipe, beside, tools := tools_stage("tools"))
    stages = (tools, source, LayerStage.of("with-them", "${BASE}", source))
    return last_task(Graph(stages, scripts() | files, bases), bases).needs[source.name]
