import json

import pytest

from tests.support import graph_of
from tfmatrix._compat.images import supported_capabilities
from tfmatrix._compat.toolchains import nvcc_for
from tfmatrix._core.errors import InputError


def test_devel_gets_the_newest_nvcc_that_its_ptxas_reads_or_the_plan_says_that_there_is_none(plan_of):
    cells = plan_of("matrix: {tensorflow: [2.3, 2.8, 2.16, 2.19, 2.21], flavour: devel}").cells
    assert [nvcc and (nvcc.cuda, nvcc.gcc) for nvcc in map(nvcc_for, cells)] == [
        None,
        *(("11.8", 11), ("12.2", 12), ("12.4", 12), ("12.9", 12)),
    ]
    assert cells[0].verdict == "degraded"
    assert cells[0].reasons[-1].code == "nvcc-missing"


def test_a_builder_makes_machine_code_for_a_gpu_that_the_official_wheel_lacks(plan_of):
    plan = plan_of("matrix: {tensorflow: 2.19, flavour: [runtime, builder]}\ngpus: [RTX 5090]\npip: pandas")
    runtime, cell = plan.cells
    assert cell.flavour == "builder"
    assert cell.cuda == "12.8"
    assert cell.verdict == "works"
    assert runtime.is_retargeted is True
    assert cell.is_retargeted is False
    assert "12.0" in supported_capabilities(cell)
    dockerfile = graph_of(cell).context["Dockerfile"].decode()
    assert "ENV HERMETIC_CUDA_COMPUTE_CAPABILITIES=12.0\n" in dockerfile
    assert "bazel 6.5.0" in dockerfile
    assert "tensorflow==" not in dockerfile
    assert "pandas" not in dockerfile


def test_every_release_from_2_16_has_a_builder_and_an_older_one_is_told_why_not(plan_of):
    plan = plan_of("matrix: {tensorflow: '>=2.15', flavour: builder}")
    assert [cell.tensorflow.major_minor for cell in plan.skipped] == ["2.15"]
    assert len(plan.cells) >= 7
    with pytest.raises(InputError, match="takes Clang up to 17"):
        plan_of("matrix: {tensorflow: 2.19, cuda: 12.4, flavour: builder}")


@pytest.mark.parametrize(
    ("question", "words"),
    [
        (
            "--tensorflow=1.14 --gpu=GTX870M",
            ["tensorflow-gpu==1.4.*", "Bazel 0.24.1, GCC 4.8, CUDA 10.0", "TF_ENABLE_XLA=0"],
        ),
        ("--tensorflow=1.14 --gpu=GTX870M --os=windows", ["MSVC 2017", "TF_CUDA_COMPUTE_CAPABILITIES=3.0"]),
        ("--tensorflow=2.19 --gpu=GTX870M", ["TensorFlow 2.3 from source", "CUDA 10.1"]),
        ("--tensorflow=1.4 --cuda=9.0 --cudnn=7 --os=windows", ["CUDA 8.0", "tensorflow-gpu==1.5.*", "CMake 3.6.3"]),
        ("--tensorflow=2.19 --gpu=RTX5090", ["matrix: {tensorflow: 2.19.1}\n  gpus: [12.0]", "flavour: builder"]),
    ],
)
def test_check_ends_in_steps(cli, question, words):
    steps = " ".join(json.loads(cli("check", "--json", *question.split()).stdout)["steps"])
    assert [word for word in words if word not in steps] == []


def test_1_13_says_that_it_needs_a_driver(plan_of):
    (cell,) = plan_of("matrix: {tensorflow: 1.13}").cells
    assert cell.verdict == "works"
    assert [reason.code for reason in cell.reasons] == ["needs-driver"]


def test_least_disk_shares_a_stack_only_where_no_cell_is_the_worse_for_it(plan_of):
    matrix = "matrix: {tensorflow: '>=2.4'}\ngpus: [T4]\n"
    before = plan_of(matrix).cells
    after = plan_of(f"{matrix}least-disk: true").cells
    assert [(cell.tensorflow, cell.verdict) for cell in before] == [(cell.tensorflow, cell.verdict) for cell in after]
    assert len({(cell.cuda, cell.cudnn) for cell in after}) <= len({(cell.cuda, cell.cudnn) for cell in before}) / 2
