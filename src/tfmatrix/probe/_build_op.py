"""Compile C++ and CUDA sources into a library for tf.load_op_library, with the flags that this TensorFlow needs."""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import List, Sequence

from ._checks import beside_probe
from ._tensorflow import release, tensorflow


def target_flags(capabilities: Sequence[str]) -> List[str]:
    """Return nvcc's flags: machine code for each capability, and the last one's PTX for later GPUs."""
    numbers = [capability.replace(".", "") for capability in capabilities]
    flags = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in numbers]
    return flags + [f"-gencode=arch=compute_{number},code=compute_{number}" for number in numbers[-1:]]


def op_command(sources: Sequence[str], output: str, capabilities: Sequence[str]) -> List[str]:
    config = tensorflow().sysconfig
    flags = [flag for flag in config.get_compile_flags() if not flag.startswith(("--std", "-std"))]
    headers = Path(config.get_include(), "external")  # where recent wheels keep what their other headers include
    flags += [f"-I{folder}" for folder in (headers / "local_xla", headers / "local_tsl") if folder.is_dir()]
    flags += ["-std=c++17" if release() >= [2, 10] else "-std=c++14", "-O2", "-DGOOGLE_CUDA=1", "-DNDEBUG"]
    flags += ["--expt-relaxed-constexpr", "--disable-warnings", "--threads=0", "-Xcompiler=-fPIC", "-shared"]
    flags += ["--cudart=shared", "--cudadevrt=none"]  # TensorFlow loads this same runtime
    return ["nvcc", *flags, *target_flags(capabilities), "-x", "cu", *sources, "-o", output, *config.get_link_flags()]


def main() -> int:
    parser = argparse.ArgumentParser(prog="tfmatrix-build-op", description=__doc__, epilog="Other options go to nvcc.")
    parser.add_argument("sources", nargs="+")
    parser.add_argument("-o", "--output", required=True)
    default = ",".join(beside_probe("cell.json")["builds_for"])
    parser.add_argument("--gpus", default=default, help="compute capabilities, with commas (default: %(default)s)")
    args, for_nvcc = parser.parse_known_args()
    command = op_command(args.sources, args.output, args.gpus.split(",")) + for_nvcc
    print(" ".join(command), file=sys.stderr)
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main())
