"""Which PyTorch and JAX a cell gets, and on which stack."""

import json
import random

import pytest

from tfmatrix._compat.frameworks import can_share, collectives_of, known_releases
from tfmatrix._compat.images import driver_floor, supported_capabilities
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.errors import InputError


def about(cell):
    frameworks = [f"{one.name} {one.version}{' apart' if one.has_own_cuda else ''}" for one in cell.frameworks]
    return ", ".join([f"{cell.cuda} {cell.cudnn}", *frameworks])


@pytest.mark.parametrize(
    ("axes", "more", "expected"),
    [
        ("tensorflow: 2.19", "pip: [torch]", "12.8 9.10, torch 2.10.0"),
        ("tensorflow: 2.19", "pip: [torch==2.7.0]", "12.6 9.5, torch 2.7.0"),
        ("tensorflow: 2.19", "pip: [torch]\ngpus: P100", "12.6 9.5, torch 2.7.1"),
        ("tensorflow: 2.19, cuda: 12.6", "pip: [torch]", "12.6 9.5, torch 2.7.1"),
        ("tensorflow: 2.19", "pip: [torch==2.6.0]", "12.5 9.3, torch 2.6.0 apart"),
        ("tensorflow: 2.19, cuda: 12.5", "pip: [torch==2.11.0]", "12.5 9.3, torch 2.11.0 apart"),
        ("tensorflow: 2.19, cuda: 12.5", "pip: [torch]\ndriver: 570", "12.5 9.3, torch 2.6.0 apart"),
        ("tensorflow: 2.16", "pip: [torch, jax]", "12.1 8.9, torch 2.3.1, jax 0.4.28"),
        ("tensorflow: 2.8", "pip: [torch]", "11.7 8.5, torch 2.0.1"),
        ("tensorflow: 2.19", "pip: ['jax[cuda12]==0.6.2']", "12.6 9.8, jax 0.6.2"),
        ("tensorflow: 2.19", "pip: ['jax[cpu]']", "12.5 9.3"),
        ("tensorflow: 2.19", "pip: [torch, jax]\nas-of: 2025-07-01", "12.5 9.3"),
        ("tensorflow: 2.19", "pip: [torch]\nas-of: 2025-07-01\ngpus: T4", "12.6 9.5, torch 2.7.1"),
        ("tensorflow: 2.19", "pip: [rich]", "12.5 9.3"),
    ],
)
def test_the_choice(plan_of, axes, more, expected):
    (cell,) = plan_of(f"matrix: {{{axes}}}\n{more}").cells
    assert about(cell) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("matrix: {tensorflow: 2.19, cudnn: 9.3}\npip: [torch==2.9.1]", r"Both work with \{.*cuda: 12.8, cudnn: 9.10}"),
        ("matrix: {tensorflow: 2.19, cuda: 12.5}\npip: [jax==0.6.2]", r"Both work with \{.*cuda: 12.6, cudnn: 9.8}"),
        ("matrix: {tensorflow: 2.13}\npip: ['jax[cuda12]']", "TensorFlow 2.13.1 cannot use those"),
        ("matrix: {tensorflow: 2.19}\npip: [torch==2.11.0]\ngpus: P100", "PyTorch 2.11.0 has no code for P100"),
    ],
)
def test_a_conflict_is_refused(plan_of, text, words):
    with pytest.raises(InputError, match=words):
        plan_of(text)


def test_a_plain_jax_that_cannot_have_the_gpu_says_so(plan_of):
    (cell,) = plan_of("matrix: {tensorflow: 2.13}\npip: [jax]").cells
    assert [reason.code for reason in cell.reasons] == ["framework-on-cpu"]


def test_an_image_claims_only_what_its_pytorch_supports(plan_of):
    (plain,) = plan_of("matrix: {tensorflow: 2.19}").cells
    (cell,) = plan_of("matrix: {tensorflow: 2.19}\npip: [torch==2.11.0]").cells
    assert set(supported_capabilities(plain)) - set(supported_capabilities(cell)) == {"6.0", "6.1", "7.0"}
    assert driver_floor(cell).linux.major == driver_floor(cell).windows.major == 580
    assert [reason.code for reason in cell.reasons] == ["separate-cuda"]


def test_one_process_gets_the_newest_nccl_that_any_framework_needs(plan_of):
    older, newer = plan_of("matrix: {tensorflow: [2.19, 2.21]}\npip: [torch==2.10.0]").cells
    assert collectives_of(older) == (("nvidia-nccl-cu12==2.27.5",), ("nvidia-nvshmem-cu12==3.4.5",))
    assert collectives_of(newer)[0] == ("nvidia-nccl-cu12==2.27.7",)


def test_any_pins_give_a_cell_whose_frameworks_fit_it_or_a_refusal(plan_of):
    choose = random.Random(35).choice
    planned = 0
    for _ in range(60):
        pins = {name: choose(known_releases(name)).version for name in ("torch", "jax")}
        specs = [choose([name, f"{name}=={version}"]) for name, version in pins.items()]
        try:
            (cell,) = plan_of(f"matrix: {{tensorflow: {choose(TABLES.known['tensorflow'][-14:])}}}\npip: {specs}").cells
        except InputError:
            continue
        planned += 1
        for framework in cell.frameworks:
            assert framework.has_own_cuda or can_share(framework, cell.cuda, cell.cudnn)
            assert framework.name in specs or framework.version == pins[framework.name]
    assert planned > 30


@pytest.mark.parametrize(
    ("arguments", "verdict", "code"),
    [
        ("2.19 --package torch==2.9.1", "works", "framework-shares"),
        ("2.19 --package torch==2.9.1 --and-cuda", "fails", "framework-conflict"),
        ("2.22 --package torch==2.11 --and-cuda", "fails", "cuda-wheels-overwritten"),
        ("2.19 --package torch==2.5.1 --cuda 12.5 --cudnn 9.3", "degraded", "separate-cuda"),
        ("2.19 --package torch==2.9.1 --gpu P100", "fails", "gpu-too-old"),
        ("2.16 --package jax==0.6.2", "fails", "framework-conflict"),
        ("2.19 --package torch==9.0", "unknown", "not-known"),
    ],
)
def test_check_judges_a_pair(cli, arguments, verdict, code):
    answer = json.loads(cli("check", "--json", "--tensorflow", *arguments.split()).stdout)
    assert answer["verdict"] == verdict
    assert code in [reason["code"] for reason in answer["reasons"]]
    if verdict in ("fails", "degraded"):
        assert "goes with" in answer["steps"][0]
