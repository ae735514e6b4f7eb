"""Checks of what XLA compiles with: ptxas and libdevice, sought where XLA seeks them."""

import os
import re
import shutil
import struct
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import List

from . import _headers
from ._checks import ON_GPU, ON_STAND_IN, CheckFailedError, Context, check, run_program
from ._graphs import require_computing

_KERNEL = """
.version 6.0
.target sm_35
.address_size 64
.visible .entry fill(.param .u64 out) {
    .reg .u64 %address;
    ld.param.u64 %address, [out];
    st.u32 [%address], 1;
    ret;
}
"""


def _roots() -> List[Path]:
    flagged = re.findall(r"--xla_gpu_cuda_data_dir=(\S+)", os.environ.get("XLA_FLAGS", ""))
    roots = [Path(folder) for folder in flagged[-1:]]
    with suppress(CheckFailedError):
        built = _headers.built_cuda()
        # Three parts: a hermetic build.
        if built.count(".") == 1:
            roots.append(Path(f"/usr/local/cuda-{built}"))
    roots.append(Path("/usr/local/cuda"))
    for folder in filter(None, sys.path):  # from 2.14, pip's package beside TensorFlow
        releases = [re.findall(r"\d+", path.name)[:2] for path in Path(folder).glob("tensorflow-[0-9]*.dist-info")]
        roots += [Path(folder, "nvidia/cuda_nvcc") for release in releases if list(map(int, release)) >= [2, 14]]
    return roots


@check("ptxas", ON_STAND_IN, ON_GPU)
def ptxas(context: Context) -> str:
    roots = [str(root / "bin") for root in _roots()]
    preferred = []
    if "--xla_gpu_cuda_data_dir=" in os.environ.get("XLA_FLAGS", ""):
        preferred = roots[:1]
    program = shutil.which("ptxas", path=os.pathsep.join([*preferred, *os.get_exec_path(), *roots]))
    if not program and not context.expected.get("ptxas", True):
        require_computing(context.device)
        return "left out, as the matrix asked: XLA, which Keras uses, cannot compile for a GPU and is not tried on one"
    if not program:
        raise CheckFailedError("ptxas-missing", "no ptxas on PATH or in " + ", ".join(dict.fromkeys(roots)))
    banner = run_program(program, "--version").stdout
    match = re.search(r"\bV(\d[\d.]+)", banner)
    if not match:
        raise CheckFailedError("ptxas-missing", f"{program} does not run: {banner.strip()}")
    version = context.facts["ptxas"] = match.group(1)
    if version == "12.3.103":
        raise CheckFailedError("ptxas-blocklisted", f"XLA refuses {program}, which is {version}")

    targets = ["sm_" + capability.replace(".", "") for capability in context.capabilities]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "fill.ptx")
        source.write_text(_KERNEL)
        for target in targets:
            output = Path(folder, target)
            result = run_program(program, str(source), "--gpu-name", target, "--output-file", str(output))
            if result.returncode or not output.read_bytes().startswith(b"\x7fELF"):
                raise CheckFailedError("ptxas-too-old", f"ptxas {version} fails for {target}: {result.stdout.strip()}")
    require_computing(context.device)
    return f"{program} {version} compiled for {', '.join(targets)}"


def _is_whole_bitcode(data: bytes) -> bool:
    """Return whether a bitcode file is complete.

    LLVM bitcode is a magic number, then blocks that each give their length in words; a cut file ends in one.
    """
    position = 4
    while position + 8 <= len(data) and data[position] & 3 == 1:
        position += 8 + 4 * struct.unpack_from("<I", data, position + 4)[0]
    return data.startswith(b"BC\xc0\xde") and 4 < position <= len(data) and not data[position:].strip(b"\0\n")


@check("libdevice", ON_STAND_IN)
def libdevice(context: Context) -> str:
    paths = [root / "nvvm/libdevice/libdevice.10.bc" for root in _roots()]
    path = next((path for path in paths if path.is_file()), None)
    if path is None:
        raise CheckFailedError("libdevice-missing", f"there is no {paths[0]}")
    if not _is_whole_bitcode(path.read_bytes()):
        raise CheckFailedError("libdevice-missing", f"{path} is not whole LLVM bitcode")
    return f"{path} is whole LLVM bitcode"
