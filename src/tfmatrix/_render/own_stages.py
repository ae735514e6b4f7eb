"""The stages that gather each layer's files. They run `_install`, and the scripts in dockerfiles/."""

import shlex

from tfmatrix._core.host_settings import MIRROR_ARGS
from tfmatrix._core.pins import download_size
from tfmatrix._install.recipe import Recipe, key_of, recipe_to_json
from tfmatrix._lock.layers import Layer
from tfmatrix._render.context import Context
from tfmatrix._render.graph import SCRIPTS, GatherStage, Stage, Step, ToolsStage, copy_step

_UNPACKED = {"tensorflow": 2.7, "server": 3, "headers": 0.5, "nvcc": 0.3}
_UNPACKED |= dict.fromkeys(("python", "dependencies", "toolchain", "pytorch", "pip", "sources", "apt"), 4.5)
_UNPACKED_LIBRARIES = 1.9
"""Bytes in a layer per byte downloaded: a little above the measured ratios."""

INSTALL_DEBS = Step("RUN /var/cache/tfmatrix/install-debs")

_UNKNOWN_SIZE = 1_000_000_000
"""For a component whose mirror gives no sizes."""


def _download_size(layer: Layer) -> int:
    return sum(map(download_size, layer.pins.values())) or _UNKNOWN_SIZE


def unpacked_size(layer: Layer) -> int:
    return int(_download_size(layer) * _UNPACKED.get(layer.component.name, _UNPACKED_LIBRARIES))


def _described(layer: Layer) -> str:
    """With what it asks for, unless that is a team's text, which stays out of the Dockerfile."""
    asked = (request for request in layer.component.requests if not request.over and request.source != "git")
    return "\n#   ".join([layer.component.title, *(spec for request in asked for spec in request.specs)])


def tools_stage(name: str) -> Stage:
    steps = (
        copy_step("tools/", "/usr/local/bin/"),
        copy_step("host/", "/host/"),
        Step("ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt"),
        Step(f"ARG {' '.join(MIRROR_ARGS)}\nRUN setup"),
    )
    comment = "What the installer needs. That, the CA bundle and the mirrors never reach the image."
    return ToolsStage(name, "${DEBIAN}", steps, comment)


def recipe_stage(
    name: str, recipe: Recipe, beside: Context, tools: Stage, layer: Layer | None = None
) -> tuple[GatherStage, Context]:
    """With its files in the context. `beside` has those that the recipe names."""
    folder = f"pins/{name}/"
    files = {folder + path: content for path, content in {**beside, "recipe.json": recipe_to_json(recipe)}.items()}
    install = f"python3 -B -m tfmatrix._install {SCRIPTS}/{folder}recipe.json /out /opt/scratch --in-container"
    stage = GatherStage(
        name,
        tools,
        comment=_described(layer) if layer else "",
        size=_download_size(layer) if layer else 0,
        identity=key_of(recipe, sorted(beside.items())),
        reads=("installer/", folder),
        command=f"PYTHONPATH={SCRIPTS}/installer {install} \\\n && rm -rf /opt/*",
        recipe=f"{folder}recipe.json",
        mirrors=MIRROR_ARGS,
    )
    return stage, files


def debs_stage(name: str, layer: Layer) -> tuple[GatherStage, Context]:
    """With its pins. The base's own apt downloads them, and INSTALL_DEBS installs them."""
    command = f"{SCRIPTS}/base/get-debs fetch {SCRIPTS}/pins/apt/debs {shlex.join(layer.component.requests[0].specs)}"
    pins = "".join(f"{pin.name}={pin.version} {pin.sha256[0]}\n" for pin in layer.pins.get("debs", ()))
    reads, size, title = ("base/", "host/", "pins/apt/"), _download_size(layer), layer.component.title
    stage = GatherStage(name, "${BASE}", title, size=size, reads=reads, command=command, mirrors=("DEBIAN_MIRROR",))
    return stage, {"pins/apt/debs": pins.encode()}


def script_stage(name: str, image: Stage | str, script: str, comment: str) -> GatherStage:
    """Runs one of dockerfiles/base/ in the image so far.

    A layer that the engine makes can only be had by saving it with all those beneath, so its files are gathered.
    """
    return GatherStage(name, image, comment=comment, reads=("base/",), command=f"{SCRIPTS}/base/{script}")
