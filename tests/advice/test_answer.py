import json
import random
import shlex

import pytest

from tfmatrix._advice import spelling
from tfmatrix._compat.tables import TABLES

# What a report's text says and its fields do not. Without it, `check` gives the cause as a caution, if at all.
UNLISTED = {
    "tf2161-ptxas-123103": "--ptxas 12.3.103",
    "tf2150-and-cuda-tensorrt": "--and-cuda",
    "tf2161-and-cuda-discovery": "--and-cuda",
    "tf214-numpy2": "--numpy 2.3.4",
    "tf271-protobuf4": "--protobuf 4.21.0",
    "tf221-triton-segfault": "--package triton==3.7.1",
    "tf2151-and-cuda-beside-torch241": "--and-cuda --package torch==2.4.1",
}
# These fail for something that their versions do not say, such as how files were laid out.
CAUTIONS = (
    *("tf211-ptxas-missing", "tf211-libdevice", "tf25-compat-libcuda"),
    *("colab-tf215-cuda125-no-gpu", "tf214-two-gpus-nccl-hang"),
)
# These are about Docker, or name no driver.
NOT_ABOUT_VERSIONS = ("image-cuda112-host-102", "docker-no-gpus-flag", "docker-no-toolkit")


@pytest.fixture
def check(cli):
    def run(arguments):
        result = cli("check", "--json", *shlex.split(arguments))
        answer = json.loads(result.stdout)
        assert result.exit_code == (answer["verdict"] == "fails")
        return answer | {"text": " ".join(f"{r['code']}: {r['message']}" for r in answer["reasons"])}

    return run


def test_a_field_report_gets_its_outcome(check, field_report):
    names = ("tensorflow", "cuda", "cudnn", "python", "gpu", "driver", "os", "numpy", "protobuf")
    given = shlex.join(word for name in names if name in field_report for word in (f"--{name}", field_report[name]))
    name, outcome, cause = (field_report[key] for key in ("id", "outcome", "cause"))
    cause = "gpu-too-old" if cause == "cudnn-too-new-for-gpu" else cause  # the rules' code for any part that lacks code
    if cause == "works-with-symlink":  # as installed it does not
        outcome = "fails"
        cause = "missing-soname"
    answer = check(f"{given} {UNLISTED.get(name, '')}")
    if "check" not in field_report.get("judged_by", ["check"]):  # its fault is not in its versions
        assert answer["verdict"] == "fails" if cause == "dependency-conflict" else cause not in answer["text"]
        return
    assert answer["verdict"] == ("works" if name in CAUTIONS + NOT_ABOUT_VERSIONS else outcome)
    assert cause in answer["text"] or name in NOT_ABOUT_VERSIONS or cause == "harmless-noise"


@pytest.mark.parametrize(
    ("arguments", "verdict", "said"),
    [
        ("2.4 --cuda 11.0 --gpu 'RTX 3090'", "degraded", "does not know sm_86"),
        ("2.15.0 --cuda 12.5", "works", "have cuDNN 9, which will not do"),
        ("2.15.0 --cudnn 8.9", "works", "assumes CUDA 12.2"),
        ("2.21 --numpy 2.6.0", "fails", "numpy<2.6"),
        ("2.5.0-dev20201109 --cuda 11.0.3_451.82 --cudnn 8.0.4.30 --gpu sm_86", "degraded", "ptxas 11.1 or later"),
        ("2.4 --cuda 11.0 --gpu 'RTX 3090' --ptxas 11.1", "works", "officially-tested"),
        ("2.8.0 --cuda 64_112 --cudnn 8101 --gpu 'RTX 3090'", "works", "protobuf<3.21"),
        ("1.14 --cuda 10.0 --cudnn 7.4 --python 3.7 --gpu 'GTX 870M'", "fails", "starts at capability 3.5"),
        ("2.11 --os windows", "fails", "2.10 was the last with GPU support on native Windows. Use WSL2"),
        ("2.10 --os windows --cuda 64_112 --cudnn 64_8 --driver 516.94", "works", "officially-tested"),
        ("2.19 --os wsl2 --driver 526.98", "fails", "needs driver 527.41"),
        ("1.4 --cuda 9 --cudnn 7", "fails", "1.5 is the first"),
        ("1.5 --cuda 9 --cudnn 7", "works", "officially-tested"),
        ("1.12 --cuda 9.0 --cudnn 7.0", "unknown", "not known"),
        ("1.10 --gpu V100", "works", "officially-tested"),
        ("1.13.1 --cuda 10.0 --cudnn 7.6 --gpu V100", "works", "works-off-tested-row"),
        ("2.3 --cudnn 8", "fails", "2.4 is the first"),
        ("2.19 --cuda 11.8", "fails", "2.14 is the last"),
        ("1.15 --cuda 10.0 --cudnn 7.4", "fails", "cudnn-older-than-compiled"),
        ("1.15 --python 2.7", "works", "protobuf"),
        ("2.15 --python 3.12", "fails", "no-wheel-for-python"),
        ("2.10 --cuda 11.2 --gpu 'RTX 4090'", "degraded", "ptxas 11.8"),
        ("2.10 --gpu 'RTX 4090'", "works", "CUDA 11.8"),
        (
            "2.15 --gpu H100 --driver 525.105",
            "fails",
            "PTX 8.1 for H100 (compute capability 9.0), which takes driver 530",
        ),
        ("2.19 --gpu H100 --driver 535", "unknown", "takes driver 555"),
        ("2.19 --gpu H100 --driver 555", "works", "some kernels only as PTX"),
        ("2.19 --gpu A100 --driver 535", "works", "officially-tested"),
        ("2.16 --gpu H100 --driver 535", "works", "some kernels only as PTX"),
        ("2.19 --gpu 'RTX 5090'", "fails", "PTX for sm_90a"),
        ("2.16 --gpu B200", "fails", "PTX for sm_90a"),
        ("2.21 --gpu B200", "degraded", "/var/cache/cuda"),
        ("2.21 --cudnn 9.5", "degraded", "under XLA"),
        ("2.21 --cudnn 9.5 --gpu V100", "works", "works-off-tested-row"),
        ("2.15 --gpu H100 --driver 535", "degraded", "ptx-jit"),
        ("2.8 --gpu 'RTX 3090' --driver 450.80.02", "fails", "needs driver 455"),
        ("2.8 --gpu K80 --driver 535", "fails", "470 is the last driver"),
        ("2.20 --cudnn 91301 --gpu 'GTX 1080 Ti'", "fails", "cuDNN 9.13 starts at capability 7.5"),
        ("2.16.2 --cuda 12.3.1", "fails", "ptxas-blocklisted"),
        ("2.5 --cuda 11.2 --gcc 11.4.0", "fails", "GCC up to 10"),
        *(
            (f"2.21 --gpu '{name}'", "fails", "arm-no-cuda")
            for name in ("NVIDIA GH200 480GB", "GB10", "Orin Nano", "8.7")
        ),
        ("2.21 --gpu H200", "works", "some kernels only as PTX"),
        ("2.18 --numpy 1.24.3", "fails", "numpy-too-old"),
        ("2.18 --numpy 2.2", "fails", "declares numpy<2.1.0,>=1.26.0"),
        ("2.18 --numpy 2.0.2 --protobuf 5.28.3", "works", "officially-tested"),
        ("2.13.1 --package typing_extensions==4.8", "fails", "typing-extensions<4.6.0"),
        ("1.15.2 --package h5py==3.1", "degraded", "no attribute 'decode'"),
        ("2.40", "unknown", "not 2.40"),
        ("1.2", "unknown", "not 1.2"),
        ("2.19.7", "unknown", "built like 2.19.1"),
        ("2.18.0.dev20240801 --cuda 12.5", "unknown", "A nightly"),
        ("2.19 --cuda 12.7", "unknown", "no CUDA 12.7"),
        ("2.19 --cuda 15", "unknown", "no CUDA 15"),
        ("2.19 --cudnn 9.99", "unknown", "no cuDNN 9.99"),
        ("2.19 --cudnn 10.1", "fails", "libcudnn.so.9"),
        ("2.19 --gpu 'Radeon RX 7900'", "unknown", "no GPU"),
    ],
)
def test_verdicts(check, arguments, verdict, said):
    answer = check(f"--tensorflow {arguments}")
    assert answer["verdict"] == verdict
    assert said in answer["text"]


def test_it_says_when_our_image_avoids_the_problem_and_its_alternatives_can_be_pasted(cli, plan_of):
    output = cli("check", "--tensorflow", "2.4.1", "--cuda", "11.0", "--gpu", "RTX 3090").stdout
    assert "image tf2.4.1-py3.8-cuda11.0-cudnn8.0 avoids ptxas-too-old" in output
    plan = plan_of("matrix: {tensorflow: 2.19}\ngpus: RTX 3090\n" + output[output.index("include:") :])
    assert "2.5.3" in {cell.tensorflow for cell in plan.cells}


@pytest.mark.parametrize("tensorflow", ["2.4.1", "2.6.0", "2.10.1", "2.12.0"])
def test_it_names_the_image_that_plan_gives(check, plan_of, tensorflow):
    (cell,) = plan_of(f"matrix: {{tensorflow: {tensorflow}}}\ngpus: [A100, RTX 4090]").cells
    assert check(f"--tensorflow {tensorflow} --gpu A100 --gpu 'RTX 4090'")["image"]["id"] == cell.id


@pytest.mark.parametrize("seed", range(25))
def test_alternatives_work_and_saying_less_never_makes_the_verdict_worse(check, seed):
    chance = random.Random(seed)
    parts = [f"--{axis} {chance.choice(TABLES.known[axis])}" for axis in ("tensorflow", "python", "cuda", "cudnn")]
    machine = f"--gpu {chance.choice(list(TABLES.architectures))} --driver {chance.choice([470, 535, 580])}"
    answers = [check(" ".join([*parts[:count], machine])) for count in (1, 2, 3, 4)]
    ranks = [["works", "degraded", "unknown", "fails"].index(answer["verdict"]) for answer in answers]
    assert ranks == sorted(ranks)
    for cell in answers[-1]["alternatives"]:
        versions = " ".join(f"--{axis} {cell[axis]}" for axis in ("tensorflow", "python", "cuda", "cudnn"))
        there = machine.partition(" --driver")[0] if "driver" in " ".join(answers[-1]["steps"]) else machine
        assert check(f"{versions} {there}")["verdict"] == cell["verdict"] != "fails"
    assert answers[-1]["verdict"] == "works" or answers[-1]["alternatives"] or answers[-1]["steps"]


@pytest.mark.parametrize(
    ("arguments", "way_on"),
    [
        ("--tensorflow 2.19 --gpu 'RTX 5090'", "{tensorflow: 2.21.0, python: 3.13, cuda: 12.8, cudnn: 9.24}"),
        ("--tensorflow 2.21 --gpu 'RTX 5090'", "No official wheel does better"),
        ("--tensorflow 2.21 --gpu 'RTX 5090' --driver 535", "Install driver 570"),
        ("--tensorflow 2.40 --gpu T4", "{tensorflow: 2.22"),
        ("--tensorflow 2.19 --gpu 'GTX 970' --os wsl2", "Run Linux"),
        (
            "--tensorflow 1.14 --gpu 'GTX 870M'",
            'CUDA 8.0, cuDNN 6.0 and Python 3.6, and then `pip install "tensorflow-gpu==1.4.*"`',
        ),
        ("--tensorflow 2.19 --gpu Quadro", "compute_cap"),
    ],
)
def test_an_answer_names_the_gpu_first_and_is_never_a_dead_end(cli, arguments, way_on):
    words = shlex.split(arguments)
    output = cli("check", *words).stdout
    assert words[3] in output.splitlines()[0]
    assert way_on in output


@pytest.mark.parametrize(
    ("axis", "spellings", "version"),
    [
        ("cuda", ["11.2", "64_112", "cudart64_112.dll", "cu112", "11020", "V11.2", "CUDA 11.2", "11.2.x"], "11.2"),
        ("cuda", ["11.0.3_451.82", "cuda_11.0.3_451.82_win10.exe", "11.0.3-1"], "11.0.3"),
        ("cuda", ["64_90"], "9.0"),
        ("cuda", ["64_12", "cu12", "12.x"], "12"),
        ("cudnn", ["8005", "8.05", "v8.0.5", "8.0.5-1+cuda11.1"], "8.0.5"),
        ("cudnn", ["91002"], "9.10.2"),
        ("cudnn", ["64_8", "cudnn64_8.dll", "libcudnn8"], "8"),
        ("python", ["3.10", "3.10.12", "cp310", "Python 3.10.0rc1", "py3.10"], "3.10"),
        ("tensorflow", ["2.8.0", "v2.8.0-rc1-32-g3f878cff5b6 2.8.0", "tensorflow-gpu==2.8.0", "TF 2.8.0"], "2.8.0"),
    ],
)
def test_versions_as_they_appear_in_the_wild(axis, spellings, version):
    assert {str(getattr(spelling, axis)(text)) for text in spellings} == {version}


@pytest.mark.parametrize("option", ["tensorflow", "cuda", "cudnn", "python", "driver", "gcc", "numpy"])
@pytest.mark.parametrize("text", ["soon", "1..2", "9" * 5000, " "], ids=range(4))
def test_nonsense_is_bad_input(cli, option, text):
    assert cli("check", f"--{option}", text).exit_code == 2


def test_a_patch_that_is_newer_than_the_tables_is_answered_under_its_own_name(cli):
    answer = json.loads(cli("check", "--tensorflow", "2.19.7", "--gpu", "T4", "--json").stdout)
    assert answer["judged"]["tensorflow"] == "2.19.7"
    assert answer["verdict"] == "unknown"
