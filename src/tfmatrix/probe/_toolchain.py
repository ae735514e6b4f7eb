"""Checks of the compilers: a CUDA op in a devel image, and Bazel in a builder."""

import ctypes
import os
import re
import tempfile
from pathlib import Path
from typing import List, Sequence

from ._build_op import op_command, target_flags
from ._checks import ON_CPU, ON_GPU, CheckFailedError, Context, Json, check, run_program
from ._fatbins import count_fatbins
from ._graphs import Workload, run_workload
from ._numbers import cudnn_from_number
from ._tensorflow import tensorflow

_OP = r"""
#define EIGEN_USE_GPU
#include <cudnn.h>
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/util/gpu_kernel_helper.h"
using namespace tensorflow;

__global__ void Triple(int count, const float* in, float* out) {
  for (int i : GpuGridRangeX(count)) out[i] = 3 * in[i];
}

struct TripleOp : OpKernel {
  using OpKernel::OpKernel;
  void Compute(OpKernelContext* context) override {
    const Tensor& in = context->input(0);
    Tensor* out = nullptr;
    OP_REQUIRES_OK(context, context->allocate_output(0, in.shape(), &out));
    int count = in.NumElements();
    OP_REQUIRES_OK(context, GpuLaunchKernel(Triple, 4, 64, 0, context->eigen_gpu_device().stream(), count,
                                            in.flat<float>().data(), out->flat<float>().data()));
  }
};
REGISTER_OP("TfmatrixTriple").Input("x: float").Output("y: float");
REGISTER_KERNEL_BUILDER(Name("TfmatrixTriple").Device(DEVICE_GPU), TripleOp);
"""

_PROGRAM = r"""
#include <cstdio>
#include <cublas_v2.h>
#include <cudnn.h>

__global__ void square(int* number) { *number *= *number; }

int main() {
  int number = 7, *on_gpu = nullptr;
  cudaMalloc(&on_gpu, sizeof number);
  cudaMemcpy(on_gpu, &number, sizeof number, cudaMemcpyHostToDevice);
  square<<<1, 1>>>(on_gpu);
  cudaMemcpy(&number, on_gpu, sizeof number, cudaMemcpyDeviceToHost);
  printf("square %d: %s\n", number, cudaGetErrorString(cudaGetLastError()));
}
"""

# A rule of our own, since Bazel's rules for C++ must be downloaded.
_RULE = """
def _program(ctx):
    out = ctx.actions.declare_file(ctx.label.name + ".out")
    arguments = ctx.attr.flags + [ctx.file.src.path, "-o", out.path]
    ctx.actions.run(executable = "/usr/local/cuda/bin/nvcc", arguments = arguments, inputs = [ctx.file.src],
                    outputs = [out], use_default_shell_env = True)
    return [DefaultInfo(files = depset([out]))]

cuda_program = rule(_program, attrs = {"src": attr.label(allow_single_file = True), "flags": attr.string_list()})
"""


def _require_code_for(capabilities: Sequence[str], built: Path, code: str) -> None:
    with built.open("rb") as file:
        found = {target for targets in count_fatbins(file) for target in targets}
    missing = [one for one in capabilities if "sm_" + one.replace(".", "") not in found]
    if missing:
        raise CheckFailedError(code, f"what was compiled has no machine code for capability {', '.join(missing)}")


def _errors(printed: str) -> str:
    return "\n".join([line for line in printed.splitlines() if "error" in line.lower()][:5]) or printed[-1000:]


def _targets(context: Context) -> List[str]:
    """Choose the GPUs to compile for. Each takes half a minute, so only the oldest and the newest are tried."""
    if "GPU" in context.device:
        wanted = context.capabilities
    else:
        wanted = context.expected["builds_for"]
    return list(dict.fromkeys([wanted[0], wanted[-1]]))


@check("cuda-op", ON_CPU, ON_GPU, when=lambda expected, place: "builds_for" in expected)
def cuda_op(context: Context) -> str:
    targets = _targets(context)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "triple.cu.cc")
        library = Path(folder, "triple.so")
        source.write_text(_OP)
        done = run_program(*op_command([str(source)], str(library), targets))
        if done.returncode:
            raise CheckFailedError("cuda-op-failed", "nvcc cannot compile an op: " + _errors(done.stdout))
        _require_code_for(targets, library, "cuda-op-failed")
        triple = tensorflow().load_op_library(str(library)).tfmatrix_triple
    made = f"an op was compiled for capability {', '.join(targets)}, and loaded"
    if "GPU" not in context.device:
        return made + "; it was not run"
    workload = Workload(((1000,),), lambda x: [triple(x)], lambda x: [3 * x], ("TfmatrixTriple",))
    return f"{made}; {run_workload(workload, context.device)}"


def _configured() -> List[str]:
    """Return the capabilities that TensorFlow's configure script would be told."""
    return (os.environ.get("HERMETIC_CUDA_COMPUTE_CAPABILITIES") or os.environ["TF_CUDA_COMPUTE_CAPABILITIES"]).split(
        ","
    )


def _version_of(program: str) -> str:
    return "".join(re.findall(r"\d+\.\d+\.\d+", run_program(program, "--version").stdout)[:1])


@check("versions-of-tools", ON_CPU, for_builder=True)
def versions_of_tools(context: Context) -> str:
    cudnn = ctypes.CDLL("libcudnn.so")
    cudnn.cudnnGetVersion.restype = ctypes.c_size_t
    found: Json = {name: _version_of(name) for name in ("python", "nvcc", "bazel", "clang")}
    found["cudnn"] = cudnn_from_number(cudnn.cudnnGetVersion())
    context.facts.update(python=found["python"], cudnn_loaded=found["cudnn"], tools=found)
    bazel, clang = (spec.split()[1].rstrip(".*") for spec in context.expected["toolchain"])
    for name, wanted in dict(context.expected, nvcc=context.expected["cuda"], bazel=bazel, clang=clang).items():
        if name in found and not f"{found[name]}.".startswith(f"{wanted}."):
            raise CheckFailedError("tag-mismatch", f"it should have {name} {wanted}, but has {found[name] or 'none'}")
    return ", ".join(f"{name} {version}" for name, version in found.items())


@check("bazel", ON_CPU, ON_GPU, for_builder=True)
def bazel(context: Context) -> str:
    """Check that Bazel builds CUDA code offline, with nvcc and with Clang as its host compiler."""
    if "GPU" in context.device:
        targets = context.capabilities
    else:
        targets = _configured()
    flags = ["-ccbin=" + os.environ["CLANG_COMPILER_PATH"] + "++", *target_flags(targets)]
    build = f'load(":cuda.bzl", "cuda_program")\ncuda_program(name = "square", src = "square.cu", flags = {flags!r})\n'
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        project.mkdir()
        for name, text in {"WORKSPACE": "", "BUILD": build, "cuda.bzl": _RULE, "square.cu": _PROGRAM}.items():
            (project / name).write_text(text)
        script = 'cd "$0/project" && HOME="$0" USER=builder bazel --batch build "$@"'
        done = run_program("sh", "-c", script, folder, "--noenable_bzlmod", "--spawn_strategy=local", "//:square")
        program = project / "bazel-bin/square.out"
        if done.returncode:
            raise CheckFailedError("bazel-failed", "Bazel cannot build a CUDA program: " + _errors(done.stdout))
        _require_code_for(targets, program, "bazel-failed")
        printed = run_program(str(program)).stdout.strip()
    built = f"Bazel built a CUDA program for capability {', '.join(targets)}"
    if not printed.startswith("square 49" if "GPU" in context.device else "square "):
        raise CheckFailedError("wrong-result", f"{built}, and it printed: {printed}")
    return built + (", and it ran on the GPU" if "GPU" in context.device else "; its kernel was not run")
