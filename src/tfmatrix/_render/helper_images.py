"""The tasks that are no part of a cell's image: the installer's tools, and what a mounted environment needs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfmatrix._install.recipe import Wheels
from tfmatrix._lock.layers import Layer
from tfmatrix._render.blocks import Section
from tfmatrix._render.context import Context
from tfmatrix._render.files import scripts
from tfmatrix._render.graph import Graph
from tfmatrix._render.layer_inputs import LayerInputs, layer_inputs, recipe_inputs
from tfmatrix._render.read_graph import read_graph
from tfmatrix._render.tasks import Task, last_task
from tfmatrix._render.templates import HELPER_TEMPLATE, render_own


def _helper_graph(layers: Sequence[LayerInputs]) -> Graph:
    values = {"base": "", "debian": "", "layers": [layer.values for layer in layers]}
    outline, texts = render_own(HELPER_TEMPLATE, values)
    files = scripts().copy()
    for layer in layers:
        files |= layer.files
    return read_graph(outline, texts, {"stages": [Section("")]}, layers, files)


def tools_task(debian_id: str) -> Task:
    """Return the task that makes the image in which the installer runs."""
    graph = _helper_graph([])
    return last_task(replace(graph, stages=graph.stages[:1]), {"DEBIAN": debian_id})


def debs_task(layer: Layer, bases: Mapping[str, str]) -> Task:
    """Return the task that makes an image of the base with these Debian packages."""
    return last_task(_helper_graph([layer_inputs(layer, None, {})]), bases)


def packages_task(recipe: Wheels, named_files: Context, bases: Mapping[str, str]) -> Task:
    """Return the task that makes a layer with these packages under opt/python."""
    graph = _helper_graph([recipe_inputs("packages", recipe, named_files)])
    return last_task(graph, bases).needs["packages"]
