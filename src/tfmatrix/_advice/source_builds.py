"""Steps for someone whom no image serves: another wheel, or a build from source."""

from collections.abc import Iterator, Sequence

from tfmatrix._advice.releases import newest_patches
from tfmatrix._compat.choose import AUTO
from tfmatrix._compat.gpu_code import Code, code_for
from tfmatrix._compat.tables import TABLES
from tfmatrix._compat.toolchains import builder_cell, configure_settings, toolchain_of
from tfmatrix._core.cells import TensorFlow
from tfmatrix._core.machines import Machine
from tfmatrix._core.verdicts import Verdict
from tfmatrix._core.versions import Version

_GUIDE = "https://www.tensorflow.org/install/source"
_OLDEST_CAPABILITY = "3.0"
"""TensorFlow's source has never supported an older GPU."""


def install_step(tf: TensorFlow) -> str:
    if tf.source == "official":
        cudnn = tf.cudnn
    else:
        cudnn = tf.best_cudnn
    return f"install CUDA {tf.cuda}, cuDNN {cudnn} and Python {tf.pythons[-1]}, and then {pip_command(tf)}"


def pip_command(tf: TensorFlow) -> str:
    return f'`pip install "{tf.distribution}=={tf.version.major_minor}.*"`'


def source_build(tf: TensorFlow, cuda: Version, cudnn: Version, machine: Machine) -> str:
    row = toolchain_of(tf.version)
    capabilities = sorted({gpu.capability for gpu in machine.gpus})
    on_windows = machine.os == "windows" and row["windows_tool"]
    if on_windows:
        tools = f"{row['windows_tool']}, {row['windows_compiler']}"
    else:
        tools = f"Bazel {row['bazel']}, {row['compiler']}"
    settings = configure_settings(tf.version, cuda, cudnn, capabilities)
    answers = " ".join(f"{name}={value}" for name, value in settings.items() if value)
    if on_windows and tools.startswith("CMake"):
        configure = "In tensorflow/contrib/cmake, follow its README, and give cmake -Dtensorflow_ENABLE_GPU=ON."
    else:
        configure = f"Set {answers}, and run `python configure.py`."
    return "\n  ".join(
        [
            f"Build TensorFlow {tf.version.major_minor} from source{' on Windows' if on_windows else ' on Linux'}:",
            f"1. Install {tools}, CUDA {cuda}, cuDNN {cudnn} and Python {tf.pythons[-1]}.",
            f"2. `git clone --branch r{tf.version.major_minor} https://github.com/tensorflow/tensorflow`",
            f"3. {configure}",
            f"4. Build the wheel as {_GUIDE}{'_windows' if on_windows else ''} says. tfmatrix has not run this build.",
            "5. Install it with pip" + ("." if on_windows else ", or name it under `wheel` in a matrix file."),
        ]
    )


def builder_step(tf: TensorFlow, machine: Machine) -> Iterator[str]:
    """Yield the advice to use a builder image, if one can build this release for these GPUs."""
    cell = builder_cell(tf, machine.gpus, AUTO, AUTO, AUTO)
    if cell.verdict is not Verdict.FAILS:
        gpus = ", ".join(cell.builds_for)
        yield (
            f"To keep TensorFlow {tf.version.major_minor}, build it from source: {_GUIDE}"
            f"\n  This matrix gives the toolchain, {cell.id}:"
            f"\n  matrix: {{tensorflow: {tf.version}, flavour: builder}}\n  gpus: [{gpus}]"
        )


def _buildable(machine: Machine) -> Sequence[TensorFlow]:
    """Return the releases whose own CUDA supports every GPU."""
    capabilities = [gpu.capability for gpu in machine.gpus]
    return [
        tf
        for tf in newest_patches().values()
        if min(capabilities) >= max(TABLES.cudas[tf.cuda].min_cc, Version(_OLDEST_CAPABILITY))
        and TABLES.first_cuda(max(capabilities)).version <= tf.cuda
    ]


def ways_left(wanted: Version, machine: Machine) -> Iterator[str]:
    """Yield what a user can still do when no image supports the GPUs."""
    if len(machine.gpus) > 1:
        yield "No image supports all these GPUs. Ask about each alone, and choose one with CUDA_VISIBLE_DEVICES."
    older = [
        tf
        for tf in newest_patches().values()
        if all(code_for(tf.kernels, gpu.capability).kind is Code.MACHINE for gpu in machine.gpus)
    ]
    yield from (f"An older wheel has code for it: {install_step(tf)}." for tf in older[-1:] if tf.source == "official")
    buildable = _buildable(machine) if machine.gpus else ()
    if buildable:
        tf = next((one for one in buildable if one.version.major_minor == wanted.major_minor), buildable[-1])
        yield source_build(tf, tf.cuda, tf.cudnn if tf.source == "official" else tf.best_cudnn, machine)
    yield "Or use the CPU: `tfmatrix run --gpu off COMMAND`."
