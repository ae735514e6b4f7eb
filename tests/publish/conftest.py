import hashlib
from collections import defaultdict

import pytest

from tfmatrix._compat.choose import choose
from tfmatrix._compat.gpus import named_gpu
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.results import Result, Status
from tfmatrix._lock.lock_file import Lock
from tfmatrix._publish.entries import make_entry


@pytest.fixture(scope="session")
def entry():
    """The entry of a release's best known stack, as if it had been validated on the GPU named, or on none."""

    def make(tensorflow, on="T4", date="2026-01-01T00:00:00Z"):
        cell = choose(TABLES.tensorflow(tensorflow), ())
        gpu = on and named_gpu(on)
        digest = "sha256:" + hashlib.sha256(cell.id.encode()).hexdigest()
        facts = (Status.GPU_VALIDATED, (), gpu.name, gpu.capability) if gpu else (Status.PREFLIGHT_PASSED, ())
        result = Result(cell.id, "image", digest, *facts, date=date, inputs="key")
        return make_entry(cell, Lock(packages=defaultdict(tuple)), digest, 2_500_000_000, [result])

    return make
