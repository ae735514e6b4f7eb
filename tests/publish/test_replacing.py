"""Which of a cell's images `pull` takes, and what it does about one that is gone."""

import json
from dataclasses import replace

import pytest

from tests.publish.support import add, entry
from tfmatrix._publish.entries import Failure

OLD = entry("2.19.1", "H100", "2026-01-01T00:00:00Z", build=1)
NEW = entry("2.19.1", "T4", "2026-02-01T00:00:00Z", build=2)


@pytest.fixture
def pull(cli, registry):
    return lambda *options: cli("pull", registry.repository, "--dry-run", *options)


def test_a_new_image_that_passed_on_any_gpu_supersedes_the_old_one(registry, pull):
    add(registry, OLD, NEW)
    assert NEW.digest in pull("--gpu", "H100").stdout


def test_a_new_image_that_passed_only_the_preflight_does_not(registry, pull):
    new = entry("2.19.1", None, "2026-02-01T00:00:00Z", build=2)
    add(registry, OLD, new)
    result = pull("--gpu", "H100")
    assert OLD.digest in result.stdout
    assert f"The newer image of this cell, {new.digest[:19]}, should run too" in result.stderr


def test_the_old_image_is_taken_only_for_a_gpu_on_which_the_new_one_failed(registry, pull):
    add(registry, OLD, replace(NEW, failures=(Failure("2026-02-02T00:00:00Z", "H100", "9.0", "570", "matmul"),)))
    result = pull("--gpu", "H100")
    assert OLD.digest in result.stdout
    assert "It is superseded" in result.stderr
    assert "it failed on H100" in result.stderr
    assert NEW.digest in pull("--gpu", "A100").stdout


def test_an_image_that_is_gone_is_passed_over(registry, pull):
    add(registry, OLD, NEW)
    registry.delete_manifest(NEW.digest)
    result = pull("--gpu", "T4")
    assert OLD.digest in result.stdout
    assert "is gone from the registry" in result.stderr

    registry.delete_manifest(OLD.digest)
    result = pull("--gpu", "T4")
    assert result.exit_code == 1
    assert "is retired or gone" in result.stderr


def test_a_machine_with_no_gpu_gets_the_newest_image_and_a_command_that_works_there(registry, pull, no_driver):
    add(registry, entry("2.15.1"), OLD, NEW)
    result = pull()
    assert result.stdout == f"docker run --rm -it {registry.repository}@{NEW.digest}\n"
    assert "This machine has no GPU" in result.stderr


def test_the_plans_warning_follows_the_image(registry, pull):
    add(registry, replace(NEW, warnings=({"code": "ptx-jit", "message": "It starts slowly on an RTX 5090."},)))
    assert "It starts slowly on an RTX 5090." in json.loads(pull("--gpu", "T4", "--json").stdout)["reasons"]
