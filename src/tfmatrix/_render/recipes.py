"""The stages that download and unpack each component. Their scripts are in dockerfiles/tools/ and dockerfiles/base/."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from tfmatrix._compat.tables import release_of
from tfmatrix._core.bases import DEFAULT_BASE
from tfmatrix._core.cells import Cell
from tfmatrix._lock.components import NVCCS_OWN_WHEELS, Component
from tfmatrix._lock.keys import Request
from tfmatrix._lock.layers import Layer
from tfmatrix._render.files import (
    pinned_wheels,
    tool_scripts,
)
from tfmatrix._render.graph import (
    MIRROR_ARGS,
    GatherStage,
    Graph,
    LibrariesStage,
    PinnedWheel,
    Stage,
    Step,
    ToolsStage,
    copy_step,
)

_UNPACKED = {"tensorflow": 3.0, "headers": 0.5, "nvcc": 0.3, "toolchain": 4.0, "pip": 5.0, "sources": 5.0, "apt": 5.0}
_UNPACKED_LIBRARIES = 1.9
"""Bytes in a layer per byte downloaded: a little above the measured ratios."""

_LAYER_TIME = 1_000_000_000
"""Every gathered file has this time, so that the same files always make the same layer."""

_HEADERS = "tensorflow(_core)?/include"
_KEPT_HEADERS = r"cuda_config\.h|cudnn_version\.h"
"""They say which CUDA and cuDNN the wheel was compiled with. The other ten thousand are only for a compiler."""

_UNKNOWN_SIZE = 1_000_000_000
"""For a component whose mirror gives no sizes."""


def _download_size(layer: Layer) -> int:
    return sum(pin.size for some in layer.pins.values() for pin in some) or _UNKNOWN_SIZE


def unpacked_size(layer: Layer) -> int:
    return int(_download_size(layer) * _UNPACKED.get(layer.component.name, _UNPACKED_LIBRARIES))


def tools_stage(name: str) -> Stage:
    steps = (
        copy_step("tools/", "/usr/local/bin/"),
        copy_step("host/", "/host/"),
        Step(f"ARG {' '.join(MIRROR_ARGS)}\nRUN setup"),
        Step(f"ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt LAYER_TIME={_LAYER_TIME}"),
    )
    comment = "The installers. They, the CA bundle and the mirrors never reach the image."
    return ToolsStage(name, "${DEBIAN}", steps, comment, command="setup")


def _specs(request: Request | None, first: int | None = None) -> str:
    return shlex.join(request.specs[:first]) if request else ""


def _nvcc_commands(part: Component, pins: str, *, here: bool) -> list[str]:
    assert part.nvcc
    return [
        f"get-wheels {pins}wheels libraries {_specs(part.wheels, NVCCS_OWN_WHEELS if here else None)}",
        *([f"get_conda.py --pins {pins}conda --no-deps /opt/conda {_specs(part.conda)}"] if part.conda else []),
        *([f"get-debian-nvcc {part.nvcc.deb} {part.nvcc.sha256}"] if part.nvcc.deb else []),
        f"keep_nvcc.py --gcc {part.nvcc.gcc}{' --here' * here}",
    ]


def _commands(layer: Layer) -> list[str]:
    part = layer.component
    conda, wheels = _specs(part.conda), _specs(part.wheels)
    if part.name == "nvcc":
        return _nvcc_commands(part, "/pins/", here=False)
    if part.name == "toolchain":
        return [f"get_conda.py --pins /pins/conda /opt/toolchain {conda}", "keep-toolchain"]
    if not (conda and wheels) and part.name != "sources":
        fetch = f"get_conda.py --pins /pins/conda --no-deps /opt/packages {conda}"
        keep = " --without ".join(["keep_libraries.py", *layer.without])
        return [fetch if conda else f"get-wheels /pins/wheels libraries {wheels}", keep]
    in_python = {
        "tensorflow": [
            f"get-wheels /pins/wheels python {wheels}",
            shlex.join(["drop-headers", _HEADERS, _KEPT_HEADERS]),
            "keep-python /opt/python",
        ],
        "headers": [f"get-wheels /pins/wheels beside {wheels}", "keep-headers"],
        "pip": ["with-compiler get-wheels /pins/wheels beside --requirements /pins/wanted", "keep-python /opt/beside"],
        "sources": ["build-sources", "keep-python /opt/beside"],
    }
    nvcc = _nvcc_commands(layer.nvcc.component, "/pins/nvcc-", here=True) if layer.nvcc else []
    return [*nvcc, f"get_conda.py --pins /pins/conda /opt/python {conda}", *in_python[part.name]]


def _libraries_stage(name: str, cell: Cell, wheels: Sequence[PinnedWheel]) -> LibrariesStage | None:
    """Only of a pin that allows one file, as the two layers may be made in different runs."""
    own = (one for one in wheels if one.pin.name == release_of(cell).distribution and len(one.pin.sha256) == 1)
    if not (wheel := next(own, None)):
        return None
    folder = f"opt/python/lib/python{cell.python}/site-packages"
    return LibrariesStage(f"{name}-libraries", wheel=wheel, folder=folder, time=_LAYER_TIME)


def component_stage(name: str, cell: Cell, layer: Layer, tools: Stage) -> Stage:
    """The stage that puts the component's files under /out."""
    part, pins, size = layer.component, f"pins/{layer.component.name}/", _download_size(layer)
    if not part.debs:
        command, wheels = " \\\n && ".join([*_commands(layer), "finish"]), tuple(pinned_wheels(cell, layer))
        installs = bool(part.conda or not wheels)
        stage = GatherStage(
            name, tools, comment=part.title, size=size, pins=pins, command=command, wheels=wheels, installs=installs
        )
        if part.name != "tensorflow":
            return stage
        dropped = rf"{_HEADERS}/(?!(.*/)?({_KEPT_HEADERS})$)"
        return replace(stage, dropped=dropped, libraries=_libraries_stage(name, cell, wheels))
    steps = (
        Step("USER 0"),
        *(copy_step(folder, f"/tfmatrix/{folder}") for folder in ("base/", "host/")),
        copy_step(pins, "/pins/"),
        Step(f"ARG DEBIAN_MIRROR\nRUN /tfmatrix/base/get-debs fetch /pins/debs {shlex.join(part.debs.specs)}"),
    )
    return Stage(name, "${BASE}", steps, part.title, size=size)


def system_stage(name: str, image: Stage | str, comment: str, command: str) -> GatherStage:
    """Runs a command in the image so far, and puts the files that it wrote under /out."""
    commands = (
        "touch /tmp/start && sleep 0.1",  # a file's time moves in steps of some milliseconds
        command,
        "cd / && find etc usr var -xdev -cnewer /tmp/start -print0 > /tmp/new",
        "tar -cf /tmp/new.tar --no-recursion --null -T /tmp/new && mkdir -p /out && tar -xf /tmp/new.tar -C /out",
        f"find /out/ -exec touch -h -d @{_LAYER_TIME} {{}} +",
    )
    return GatherStage(name, image, comment=comment, command=" \\\n && ".join(commands))


def tools_graph() -> Graph:
    return Graph((tools_stage("tools"),), tool_scripts(), {"DEBIAN": DEFAULT_BASE})
