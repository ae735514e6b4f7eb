import ast
import gzip
import io
import json
import random
import re
import subprocess
import sys
import textwrap

import pytest

from tfmatrix._advice.diagnosis import CONTEXT_SIGNS, diagnose
from tfmatrix._advice.scan import _BLOCK
from tfmatrix._compat.causes import cause_table
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock.index import connect, package_files, remote_wheel
from tfmatrix._render.probe_files import portable_probe
from tfmatrix.probe._findings import CauseTable, Symptom

CREATED = "I gpu_device.cc:2022] Created device /job:localhost/replica:0/task:0/device:GPU:0 with 900 MB memory:  -> "
UV_PLATFORM = (
    "Because tensorflow==2.17.0 has no wheels with a matching platform tag (e.g., `{}`) and you require"
    " tensorflow==2.17.0, we can conclude that your requirements are unsatisfiable."
)
INVALID = "InternalError: CUDA runtime implicit initialization on GPU:0 failed. Status: device kernel image is invalid"
NO_LIBRARY = "W dso_loader.cc:64] Could not load dynamic library '{0}'; dlerror: {0}: cannot open shared object file\n"
NO_GPU = "W gpu_device.cc:2251] Cannot dlopen some GPU libraries. Please make sure the missing libraries\n"
NO_CONVOLUTION = "UnknownError: Failed to get convolution algorithm. This is probably because cuDNN failed\n"
CONDA_LACKS = "PackagesNotFoundError: The following packages are not available from current channels:\n\n  {}\n"
MAMBA_NEEDS = "├─ tensorflow [2.4.0|2.4.1] would require\n│  └─ {}, which conflicts with any installable versions"
IMPORT_FRAME = '  File "{}/numpy/__init__.py", line 6, in <module>\n    from . import core\n'
IN_HOME = "/home/user/.local/lib/python3.8/site-packages"
IN_CONTAINER = "/usr/local/lib/python3.8/dist-packages"
HEALTHY = f"""
I port.cc:153] oneDNN custom operations are on. You may see slightly different numerical results
I cudart_stub.cc:28] Could not find cuda drivers on your machine, GPU will not be used.
E cuda_dnn.cc:8310] Unable to register cuDNN factory: Attempting to register factory for plugin cuDNN
{NO_LIBRARY.format("libnvinfer.so.7")}W py_utils.cc:38] Cannot dlopen some TensorRT libraries.
E cuda_executor.cc:1001] could not open file to read NUMA node: /sys/bus/pci/devices/0000:01:00.0/numa_node
{CREATED}device: 0, name: Tesla T4, pci bus id: 0000:00:04.0, compute capability: 7.5
I cuda_dnn.cc:529] Loaded cuDNN version 90300
W bfc_allocator.cc:306] Allocator (GPU_0_bfc) ran out of memory trying to allocate 2GiB. The caller indicates that this is not a failure
Epoch 1/5 1875/1875 - 5s - loss: 0.2 - mean_absolute_error: 0.1
"""  # noqa: E501


def found(log):
    return [(finding.code, finding.severity) for finding in diagnose(io.StringIO(log))]


def problems(log):
    return [code for code, severity in found(log) if severity != "info"]


def test_a_field_report_s_log_gets_its_cause_first(field_report):
    log = f"{field_report.get('gpu', '')}\n{field_report['log']}"
    log += f"\ntensorflow=={field_report.get('tensorflow')}"
    likelier = ["cpu-without-avx"] if field_report["cause"] == "cpu-without-avx2" else []
    assert [code for code, _ in found(log)][: len(likelier) + 1] == [*likelier, field_report["cause"]]
    assert field_report["cause"] in dict(found(field_report["log"]))
    assert (found(log)[0][1] == "error") == (field_report["outcome"] == "fails")
    first = diagnose(io.StringIO(log))[len(likelier)]
    assert any(word in f"{first.message} {first.fix}".lower() for word in field_report.get("fix_words", [""]))


def hard_wrapped(text, width):
    return "\n".join(line[at : at + width].rstrip() for line in text.splitlines() for at in range(0, len(line), width))


def test_a_log_as_people_paste_it_gives_the_same_causes(field_report):
    log = field_report["log"]
    cells = [{"outputs": [{"text": f"\x1b[31m{log}\x1b[0m\n".splitlines(keepends=True)}]}]
    forms = [json.dumps({"cells": cells}, indent=indent) for indent in (1, None)]
    for width in (40, 61, 80, 100, 132):
        forms.append(hard_wrapped(log, width))
        forms.append("\n".join(textwrap.fill(line, width) for line in log.splitlines()))
        forms.append(
            "\n".join(
                textwrap.fill(line, width, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
                for line in log.splitlines()
            )
        )
    assert [form for form in forms if found(form) != found(log)] == []


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "empty"),
        (b" \r\n\n", "empty"),
        ("\n".encode("utf-16"), "empty"),
        (gzip.compress(HEALTHY.encode()), "not text"),
        (random.Random(0).randbytes(100_000), "not text"),
    ],
    ids=range(5),
)
def test_input_that_is_no_log_gets_no_all_clear(cli, tmp_path, content, said):
    (tmp_path / "log").write_bytes(content)
    result = cli("doctor", "log")
    assert result.exit_code == 2
    assert result.stdout == ""
    assert said in result.stderr


def test_a_log_as_terminals_and_systems_save_it_gives_the_same_findings(cli, tmp_path, field_report):
    lines = field_report["log"].splitlines()
    forms = [
        "\n".join(lines).encode(),
        "\r\n".join(f"2026-01-01T00:00:00.0Z #7 1.2 {line}" for line in lines).encode("utf-8-sig"),
        "\n".join(re.sub(r"\S+", lambda word: f"\x1b[1;31m{word[0]}\x1b[0m", line) for line in lines).encode(),
        "\r\n".join(lines).encode("utf-16"),
        "\n".join(lines).replace(" ", "\xa0").encode(),
        b"\xff\x80\r" + "\r".join(lines).encode(),
    ]
    outputs = set()
    for form in forms:
        (tmp_path / "log").write_bytes(form)
        outputs.add(cli("doctor", "log", "--json").stdout)
    assert len(outputs) == 1


@pytest.mark.parametrize(
    ("log", "codes"),
    [
        (HEALTHY, []),
        ("libcudart.so.11.0: cannot open shared object file", ["missing-soname"]),
        ("but source was compiled with: 8.9.4.", ["cudnn-older-than-compiled"]),
        ("Skipping registering GPU devices...", ["missing-soname", "and-cuda-library-discovery"]),
        ("OSError: [Errno 28] No space left on device", ["disk-full"]),
        ("Illegal instruction", ["cpu-without-avx", "cpu-without-avx2", "arm-openblas"]),
        ("tensorflow-2.8.0-cp39-manylinux2010_x86_64.whl\nIllegal instruction", ["cpu-without-avx"]),
        ("Failed to initialize NVML: Unknown Error", ["container-lost-gpu", "container-no-gpu-access"]),
        ("modprobe: FATAL: Module nvidia-uvm not found in directory", ["driver-module-broken"]),
        ("albumentations 1.4 requires numpy>=1.24, but you have numpy 1.23.5 which is incompatible.", []),
        ("Illegal instruction\nqemu: uncaught target signal 4", ["emulated"]),
        ("CUDA_ERROR_ILLEGAL_INSTRUCTION: an illegal instruction was encountered", ["kernel-fault"]),
        ("UNKNOWN: JIT compilation failed.\nlibdevice not found at ./libdevice.10.bc", ["libdevice-missing"]),
        ("AttributeError: module 'tensorflow' has no attribute 'Session'", ["tensorflow-1-code"]),
        ("AttributeError: module 'tensorflow' has no attribute 'pack'", ["tensorflow-0-code"]),
        ("module 'tensorflow._api.v1.train' has no attribute 'SummaryWriter'", ["tensorflow-0-code"]),
        ("AttributeError: module 'tensorflow' has no attribute 'multinomal'", []),
        ("AttributeError: module 'numpy' has no attribute 'object'.", ["numpy-alias-removed"]),
        ("ImportError: libGL.so.1: cannot open shared object file", ["system-library-missing"]),
        ("_regex_split_ops.so: undefined symbol: _ZN10tensorflow8OpKernel11TraceString", ["companion-mismatch"]),
        ("ModuleNotFoundError: No module named 'keras.engine'", ["keras-mismatch"]),
        ("failed call to cuInit: CUDA_ERROR_SYSTEM_NOT_READY: system not yet initialized", ["fabric-manager-missing"]),
        ("gcc: error trying to exec 'cc1plus': execvp: No such file or directory", ["host-compiler-missing"]),
        ("gcc: fatal error: cannot execute \u2018cc1plus\u2019: execvp", ["host-compiler-missing"]),
        ("#error -- unsupported GNU version! gcc versions later than 10", ["host-compiler-too-new"]),
        (INVALID, ["gpu-too-old", "gpu-too-new"]),
        (f"name: GeForce 940MX computeCapability: 5.0\n{INVALID}", ["gpu-too-old"]),
        (f"{INVALID}\n|   0  NVIDIA A100-SXM4-40GB   Off |", ["gpu-too-new"]),
        (NO_GPU, ["missing-soname", "and-cuda-library-discovery"]),
        (f"Successfully installed tensorflow-2.17.1\n{NO_GPU}", ["missing-soname"]),
        (NO_LIBRARY.format("libcudnn.so.8") + NO_GPU, ["missing-soname"]),
        (NO_LIBRARY.format("libcuda.so.1"), ["container-no-gpu-access", "driver-missing"]),
        (NO_LIBRARY.format("cudart64_110.dll"), ["missing-soname"]),
        (NO_CONVOLUTION, ["cudnn-older-than-compiled", "out-of-memory"]),
        (
            NO_CONVOLUTION + "Loaded runtime CuDNN library: 7.4.2 but source was compiled with: 7.6.0.",
            ["cudnn-older-than-compiled"],
        ),
        (
            "Loaded runtime CuDNN library: 7102 (compatibility version 7100) but source was compiled with 7004",
            ["cudnn-mismatch"],
        ),
        (
            "libdevice not found at ./libdevice.10.bc\nDescriptors cannot be created directly",
            ["protobuf-too-new", "libdevice-missing"],
        ),
        ("ERROR: No matching distribution found for tensorflow==2.10.0", ["no-wheel-for-python"]),
        ("ERROR: No matching distribution found for tensorflow-addons", []),
        ("Unable to find installation candidates for tensorflow (2.18.0)", ["no-wheel-for-python"]),
        ("Unable to find installation candidates for tensorflow-text (2.18.0)", []),
        ("No candidate is found for `tensorflow` that matches the environment or hashes", ["no-wheel-for-python"]),
        (
            "error: Distribution `tensorflow==2.8.4 @ registry+https://index.example/simple` can't be installed"
            " because it doesn't have a source distribution or wheel for the current platform",
            ["no-wheel-for-python"],
        ),
        (UV_PLATFORM.format("macosx_13_0_x86_64"), ["intel-mac"]),
        (UV_PLATFORM.format("win_arm64"), ["no-wheel-for-python"]),
        ("satisfies the requirement tensorflow==2.9 (from versions: 2.16.1, 2.16.2, 2.17.0)", ["no-wheel-for-python"]),
        ("AttributeError: 'numpy.dtypes.StringDType' object has no attribute '_tf_api_names'", ["numpy-2-6"]),
        ("SyntaxError: future feature annotations is not defined", ["python-too-old"]),
        ("TypeError: unsupported operand type(s) for |: 'type' and 'NoneType'", ["python-too-old"]),
        ("libtorch_cuda.so: undefined symbol: ncclCommRegister", ["framework-conflict"]),
        (
            "OMP: Error #15: Initializing libiomp5md.dll, but found libiomp5md.dll already initialized.",
            ["openmp-twice"],
        ),
        ("TypeError: load() missing 1 required positional argument: 'Loader'", ["pyyaml-too-new"]),
        (
            'Fatal Python error: Segmentation fault\n\n  File "/e/triton/knobs.py", line 15 in <module>',
            ["triton-clash"],
        ),
        ("cp311-win_amd64.whl\nNo matching distribution found for nvidia-nccl-cu12==2.16.5;", ["windows-native"]),
        ("Failed to initialize NVML: Driver/library version mismatch", ["driver-library-mismatch"]),
        (CONDA_LACKS.format("- cudnn=8.1\n  - tensorflow-gpu=2.9"), ["no-wheel-for-python"]),
        (CONDA_LACKS.format("- tensorflow-deps"), []),
        (
            "to be incompatible with the existing python installation in your environment:\n\nSpecifications:\n\n"
            "  - tensorflow=1.15 -> python[version='3.6.*|3.7.*']",
            ["no-wheel-for-python"],
        ),
        ("└─ tensorflow =2.99 * does not exist (perhaps a typo or a missing channel).", ["no-wheel-for-python"]),
        (MAMBA_NEEDS.format("python_abi =3.6 *_cp36m"), ["no-wheel-for-python"]),
        (MAMBA_NEEDS.format("numpy >=1.19,<1.20"), []),
        (IMPORT_FRAME.format(IN_HOME) + IMPORT_FRAME.format(IN_CONTAINER), ["home-packages"]),
        (IMPORT_FRAME.format(IN_CONTAINER) + IMPORT_FRAME.format(IN_HOME), ["home-packages"]),
        (IMPORT_FRAME.format(IN_HOME) * 2, []),
        (IMPORT_FRAME.format("/usr/local/lib/python3.8/site-packages") + IMPORT_FRAME.format(IN_CONTAINER), []),
        (
            "ImportError: /lib/x86_64-linux-gnu/libc.so.6: version `GLIBC_2.34' not found"
            " (required by /.singularity.d/libs/libGLdispatch.so.0)",
            ["host-library-in-container"],
        ),
        ("failed call to cuInit: CUDA_ERROR_NO_DEVICE\n" + CREATED, []),
    ],
)
def test_causes(log, codes):
    assert problems(log) == codes


def test_missing_libraries_are_named_with_what_supplies_them():
    log = "".join(map(NO_LIBRARY.format, ["libcusolver.so.10", "libnvinfer.so.7", "libcudnn.so.8"] * 3))
    first, noise = diagnose(io.StringIO(log))
    assert first.message.endswith("Not loaded: libcusolver.so.10 (CUDA 10.1 to 11.0), libcudnn.so.8 (cuDNN 8).")
    assert noise.code == "harmless-noise"
    assert noise.evidence == "libnvinfer.so.7"


def test_a_missing_ptxas_is_only_a_warning_where_the_driver_stands_in():
    log = "Couldn't invoke ptxas --version\nRelying on driver to perform ptx compilation."
    assert found(log) == [("ptxas-missing", "warning")]


@pytest.mark.parametrize("separator", ["\n", " "])
def test_a_line_across_two_blocks_is_found(separator):
    line = NO_LIBRARY.format("libcusolver.so.10").strip()
    for cut in range(0, len(line), 19):
        (finding,) = diagnose(io.StringIO("x" * (_BLOCK - cut) + separator + line))
        assert finding.message.endswith("Not loaded: libcusolver.so.10 (CUDA 10.1 to 11.0).")


def test_the_table_agrees_with_itself():
    table = cause_table()
    for symptom in (Symptom(**one) for one in table.symptoms):
        assert {*symptom.causes, *symptom.follows} <= table.causes.keys()
        assert symptom.then in (("warning", "harmless") if symptom.unless else ("",))
    for sign in (*CONTEXT_SIGNS, *table.signs()):
        assert re.compile(sign)


def test_the_probe_and_doctor_give_a_log_the_same_code(field_report):
    table = CauseTable(*json.loads(portable_probe(".")["./tables.json"])["causes"])
    errors = [code for code, severity in found(field_report["log"]) if severity == "error"]
    assert table.code_for(field_report["log"], "none") == [*errors, "none"][0]


@pytest.mark.slow
def test_a_gigabyte_is_read_in_constant_memory():
    def read(megabytes):
        start = "import resource as r, sys; r.setrlimit(r.RLIMIT_DATA, (300 << 20,) * 2); import tfmatrix.__main__"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", start, "doctor", "-", "--json"], **pipes) as doctor:
            for separator in (b"\n", b" "):  # the second half is one line
                for _ in range(megabytes // 2):
                    doctor.stdin.write((b"1875/1875 [======] - 5s - loss: 0.2345 - acc: 0.9" + separator) * 20_000)
            return json.loads(doctor.communicate(b"libdevice not found")[0])["findings"]

    assert [finding["code"] for finding in read(1000)] == ["libdevice-missing"]


def test_a_host_with_neither_driver_nor_engine(cli, no_driver):
    result = cli("doctor", "--json")
    errors = [finding["code"] for finding in json.loads(result.stdout)["findings"] if finding["severity"] == "error"]
    assert result.exit_code == 1
    assert errors == ["engine-missing", "driver-missing"]


@pytest.mark.network
def test_the_messages_of_keras_3_are_known_as_its_wheel_words_them():
    wanted = {
        "callbacks/model_checkpoint.py": "must end in",
        "layers/layer.py": "can only be called from inside|Only input tensors|add_metric",
        "ops/operation.py": "has never been called",
        "optimizers/base_optimizer.py": "not recognized|Unknown variable",
        "saving/saving_api.py": "Invalid filepath extension|`save_format` argument is deprecated",
    }
    host = read_host_settings()
    with connect(host) as session:
        file = next(one for one in package_files(session, host, "keras") if str(one.version) == "3.12.0" and one.tags)
        with remote_wheel(session, file.url) as wheel:
            trees = {name: ast.parse(wheel.read(f"keras/src/{name}")) for name in wanted}
    for name, tree in trees.items():
        raised = (ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Raise))
        messages = [text for text in raised if re.search(wanted[name], text)]
        assert len(messages) > wanted[name].count("|")
        assert [text for text in messages if problems(text) != ["keras-3"]] == []
