"""Which cells get retargeted kernels, and where that is said."""

import json
from collections import defaultdict

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from tests.support import CHECKOUT, graph_of
from tfmatrix._compat.gpus import named_gpu
from tfmatrix._compat.images import supported_capabilities
from tfmatrix._core.machines import Machine
from tfmatrix._core.results import Result, Status
from tfmatrix._lock.lock_file import Lock, read_lock
from tfmatrix._publish.entries import Entry
from tfmatrix._publish.make_entry import make_entry
from tfmatrix._publish.pick import pick
from tfmatrix._publish.sbom import sbom_of

CHANGED = "has changed TensorFlow's library"


@pytest.fixture
def cell_for(plan_of):
    def make(gpus, tensorflow="2.19"):
        (cell,) = plan_of(f"matrix: {{tensorflow: '{tensorflow}', cuda: 12.9, cudnn: 9.10}}\ngpus: [{gpus}]").cells
        return cell

    return make


@pytest.mark.parametrize("gpus", ["RTX 5090", "B200", "H100, RTX 5090", "H100", ""])
def test_only_2_16_to_2_20_are_changed_and_only_for_blackwell(plan_of, gpus):
    cells = plan_of(f"matrix: {{tensorflow: '>=2.15'}}\ngpus: [{gpus}]").cells
    changed = [cell.tensorflow.major_minor for cell in cells if cell.is_retargeted]
    assert changed == ([] if gpus in ("H100", "") else ["2.16", "2.17", "2.18", "2.19", "2.20"])


def test_the_plan_says_so_and_that_no_gpu_has_confirmed_it(cell_for):
    planned = cell_for("RTX 5090").to_json()
    (message,) = [reason["message"] for reason in planned["reasons"] if reason["code"] == "retargeted"]
    assert planned["retargeted"] is True
    assert planned["verdict"] == "degraded"
    assert "no real GPU has confirmed" in message
    assert "retargeted" not in cell_for("H100").to_json()


def test_the_same_versions_with_the_official_bytes_are_another_image_and_claim_no_blackwell(cell_for):
    changed = cell_for("RTX 5090")
    official = cell_for("H100")
    labelled = [b"io.tfmatrix.retargeted" in graph_of(cell).context["Dockerfile"] for cell in (changed, official)]
    assert changed.id == official.id
    assert labelled == [True, False]
    assert ["12.0" in supported_capabilities(cell) for cell in (changed, official)] == [True, False]


def test_the_sbom_gives_the_official_wheel_as_the_ancestor(cell_for):
    lock = Lock(packages=defaultdict(tuple, read_lock(CHECKOUT / "matrix.lock").packages))

    def tensorflow_in(cell):
        sbom = sbom_of(cell, lock, ())
        assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(sbom) is None
        return next(one for one in json.loads(sbom)["components"] if one["name"] == "tensorflow")

    changed = tensorflow_in(cell_for("RTX 5090"))
    official = tensorflow_in(cell_for("H100"))
    assert changed["pedigree"]["ancestors"][0]["hashes"] == official["hashes"]
    assert CHANGED in changed["pedigree"]["notes"]
    assert "hashes" not in changed
    assert "pedigree" not in official


def test_the_catalog_and_pull_say_so(cell_for):
    cell = cell_for("RTX 5090")
    digest = "sha256:" + "0" * 64
    result = Result(cell.id, "image", digest, Status.PREFLIGHT_PASSED, (), date="2026-01-01T00:00:00Z", inputs="key")
    stored = make_entry(cell, Lock(packages=defaultdict(tuple)), digest, 1, [result]).to_json()
    assert stored["retargeted"] is True

    choice = pick([Entry.from_json(stored)], Machine((named_gpu("RTX 5090"),), None, "linux"))
    assert any(CHANGED in reason for reason in choice.reasons)
