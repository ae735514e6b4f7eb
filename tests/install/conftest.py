import json
import shutil
import signal
import time

import pytest

from tests.user import User
from tfmatrix._core.prefixes import Prefix


@pytest.fixture(scope="package")
def user(tmp_path_factory):
    yield (user := User(tmp_path_factory.mktemp("user")))
    shutil.rmtree(user.home)


@pytest.fixture(scope="package")
def first(user):
    """Two commands make it at once, after one that was killed."""
    project = user.project("first")
    killed = user.start(project, "tfmatrix", "env")
    while not (pythons := list(user.home.glob("cache/tfmatrix/folders/*/*/bin/python"))):
        assert killed.poll() is None, killed.communicate()
        time.sleep(0.05)
    killed.send_signal(signal.SIGKILL)
    killed.communicate()
    assert not Prefix(pythons[0].parents[1]).facts
    both = [user.start(project, "tfmatrix", "env", "--json") for _ in range(2)]
    results = [json.loads(process.communicate()[0]) for process in both]
    assert sorted(result["reused"] for result in results) == [False, True]
    return project, results[0]
