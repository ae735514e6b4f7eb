"""The file that `docker buildx bake` reads. It is run in the folder of the contexts."""

import json
from collections.abc import Mapping

from tfmatrix._core.host_settings import MIRROR_ARGS
from tfmatrix._render.graph import Graph


def bake_target(cell_id: str) -> str:
    return cell_id.replace(".", "_")


def bake_file(graphs: Mapping[str, Graph], network: str | None) -> bytes:
    """Write the file for `docker buildx bake`. `graphs` is by cell id. The mirrors come from the environment."""
    args = {name: f"${{{name}}}" for name in MIRROR_ARGS}
    shared = {"args": args, **({"network": network} if network else {})}  # bake ignores a network given by --set
    targets = {bake_target(name): {"context": name, "tags": [graph.tag], **shared} for name, graph in graphs.items()}
    variables = {name: {"default": ""} for name in MIRROR_ARGS}
    bake = {"variable": variables, "group": {"default": {"targets": list(targets)}}, "target": targets}
    return json.dumps(bake, indent=2).encode() + b"\n"
