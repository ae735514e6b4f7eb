"""The images of a report against the matrix's GPUs, in the terminal, in Markdown and in HTML."""

import json

import pytest

OLD = "tf1.15.5-py3.7-cuda10.0-cudnn7.6"
NEW = "tf2.19.1-py3.12-cuda12.5-cudnn9.3"
GPUS = {"T4": "7.5", "A100": "8.0", "H100": "9.0"}


def result(cell_id, gpu, code=None):
    check = {"name": "gpu0-matmul", "outcome": "failed" if code else "passed", "detail": "", "code": code}
    return {
        "id": cell_id,
        "image": "image",
        "image_id": "sha256:1",
        "status": "failed" if code else "gpu-validated",
        "device_name": f"NVIDIA {gpu}",
        "compute_capability": GPUS[gpu],
        "checks": [check],
    }


@pytest.fixture
def reported(cli, tmp_path):
    cells = [result(OLD, "T4"), result(NEW, "T4"), result(NEW, "A100", "wrong-result"), result(NEW, "H100", "gpu-full")]
    gpus = [{"name": name, "compute_capability": capability} for name, capability in GPUS.items()]
    warning = [{"code": "ptx-jit", "message": "It starts <slowly>."}]
    report = {"schema": 1, "cells": cells, "gpus": gpus, "warnings": {OLD: warning, NEW: warning}}
    (tmp_path / "r.json").write_text(json.dumps(report))
    return cli("report", "r.json")


def test_each_outcome_is_shown_and_a_fault_of_the_machine_condemns_no_image(reported, tmp_path):
    rows = [" ".join(line.split()) for line in reported.stderr.splitlines()]
    assert f"{OLD} passed cannot run cannot run" in rows
    assert f"{NEW} passed failed not yet tried" in rows
    assert f"| {NEW} | ✔ Passed | ✖ Failed | ○ Not yet tried |" in (tmp_path / "build/report.md").read_text()
    assert (tmp_path / "build/report.html").read_text().count("- Cannot run</span>") == 2


def test_a_warning_that_two_images_share_is_given_once_as_text(reported, tmp_path):
    assert (tmp_path / "build/report.md").read_text().count("It starts &#60;slowly&#62;.") == 1
    assert (tmp_path / "build/report.html").read_text().count("It starts &lt;slowly&gt;.") == 1
