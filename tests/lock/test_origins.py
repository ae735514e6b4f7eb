"""A package comes from where the project says, with its hash, or `lock` stops. The indexes are on loopback."""

import json
import re

import pytest

from tests.support import write_files
from tfmatrix._core.errors import StepError
from tfmatrix._core.versions import Version
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock.components import components
from tfmatrix._lock.lock_file import Lock
from tfmatrix._lock.origin_checks import keeps_to_origins
from tfmatrix._lock.solving import resolve_wheels
from tfmatrix._lock.team_packages import resolve_team_packages
from tfmatrix._lock.wheels import Resolver
from tfmatrix._project.dependency_files import read_requirements
from tfmatrix._project.requirements import Mention

FROM_THE_TEAM = {
    "requirements.txt": "--index-url TEAM\nacme-utils",
    "requirements-extra.txt": "--extra-index-url TEAM\nacme-utils",
    "Pipfile": '[[source]]\nname = "pypi"\nurl = "https://pypi.org/simple"\n[[source]]\nname = "team"\nurl = "TEAM"\n'
    '[packages]\nacme-utils = {version = "*", index = "team"}',
    "Pipfile.lock": json.dumps(
        {"_meta": {"sources": [{"name": "t", "url": "TEAM"}]}, "default": {"acme-utils": {"index": "t"}}}
    ),
    "poetry/pyproject.toml": '[[tool.poetry.source]]\nname = "team"\nurl = "TEAM"\npriority = "explicit"\n'
    '[tool.poetry.dependencies]\nacme-utils = {version = "*", source = "team"}',
    "poetry.lock": 'package = [{name = "acme-utils", version = "1.0", source = {type = "legacy", url = "TEAM"}}]',
    "uv/pyproject.toml": '[project]\ndependencies = ["acme_utils"]\n[tool.uv]\nsources.acme-utils = {index = "team"}\n'
    'index = [{name = "team", url = "TEAM", explicit = true}]',
    "uv.lock": 'package = [{name = "acme-utils", version = "1.0", source = {registry = "TEAM"}}]',
}
FROM_ELSEWHERE = [
    {"requirements.txt": "acme-utils @ file:///home/author/acme-utils"},
    {"requirements.txt": "acme-utils @ https://files.example/acme_utils-1.0-py3-none-any.whl"},
    {"requirements.txt": "./wheels/acme_utils-1.0-py3-none-any.whl"},
    {"requirements.txt": "-f wheels\nacme-utils", "wheels/acme_utils-1.0-py3-none-any.whl": ""},
    {
        "pyproject.toml": '[project]\ndependencies = ["acme-utils"]\n[tool.uv.sources]\nacme-utils = {url = "https://a.example/a.zip"}'
    },
    {"pyproject.toml": '[project]\ndependencies = ["acme-utils"]\n[tool.uv.sources]\nacme-utils = {workspace = true}'},
    {"pyproject.toml": '[tool.poetry.dependencies]\nacme-utils = {path = "../acme"}'},
    {"Pipfile": '[packages]\nacme-utils = {version = "*", index = "nowhere"}'},
    {"environment.yml": "dependencies: [acme::acme-utils]"},
    {"environment.yml": "channels: [https://conda.example/acme]\ndependencies: [acme-utils]"},
    {
        "setup.py": "setup(install_requires=['acme-utils'], dependency_links=['https://a.example/a.zip#egg=acme-utils-1'])"
    },
]


@pytest.fixture
def lock(indexes, plan_of, tmp_path):
    """The team has acme-utils 1.0, and a stranger has put 9.9 on the main index. Gives the pins, by name."""
    for name, version in (("tensorflow", "2.19.1"), ("pip", "1.0"), ("setuptools", "1.0"), ("acme-utils", "9.9")):
        indexes.add("main", name, version)
    indexes.own = indexes.add("extra", "acme-utils", "1.0")

    def run(files, more=""):
        write_files(tmp_path, {name: text.replace("TEAM", f"{indexes.url}/extra/") for name, text in files.items()})
        (cell,) = plan_of(f"matrix: {{tensorflow: 2.19.1}}\nrequirements: {next(iter(files))}\n{more}").cells
        run.request = request = components(cell, Lock())[-1].wheels
        resolver = Resolver(read_host_settings(), Version("3.12"), Version("2.28"))
        beneath = resolve_wheels(request.over or request, resolver, print)
        pins = resolve_team_packages(request, beneath, (), resolver, print) if request.over else beneath
        return {pin.name: pin for pin in pins}

    return run


@pytest.mark.parametrize("name", FROM_THE_TEAM)
def test_a_private_index_must_be_set_and_is_then_used(lock, name, indexes, monkeypatch):
    assert lock({name: FROM_THE_TEAM[name]})["acme-utils"].sha256 == (indexes.own,)
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL")
    with pytest.raises(StepError, match="Set PIP_EXTRA_INDEX_URL to its address"):
        lock({name: FROM_THE_TEAM[name]})


def test_an_exact_pin_or_a_dependency_that_the_team_lacks_is_not_taken_from_a_stranger(lock, indexes):
    with pytest.raises(StepError, match=r"takes acme-utils from .* does not have the 9\.9"):
        lock({"requirements.txt": "-i TEAM\nacme-utils==9.9"})
    indexes.add("extra", "acme-app", "1.0", requires="acme-core")
    indexes.add("main", "acme-core", "9.9")
    with pytest.raises(StepError, match="takes acme-core from"):
        lock({"requirements.txt": "-i TEAM\nacme-app"})


def test_a_public_mirror_counts_as_pypi_and_so_does_an_index_that_the_user_says_is_mirrored(lock, monkeypatch):
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL")
    assert (
        lock({"requirements.txt": "-i https://pypi.tuna.tsinghua.edu.cn/simple\nacme-utils"})["acme-utils"].version
        == "9.9"
    )
    monkeypatch.setenv("TFMATRIX_MIRRORED_INDEXES", "https://old.example/simple")
    assert lock({"requirements.txt": "-i https://old.example/simple/\nacme-utils"})["acme-utils"].version == "9.9"


@pytest.mark.parametrize("files", FROM_ELSEWHERE, ids=range(len(FROM_ELSEWHERE)))
def test_a_package_from_a_place_that_cannot_be_locked_stops_the_lock_until_it_is_skipped(lock, files):
    with pytest.raises(StepError, match=r"takes acme-utils from .* name it under `skip`"):
        lock(files)
    assert "acme-utils" not in lock(files, "skip: acme-utils")


def test_a_member_of_the_workspace_is_built_from_its_folder(lock, tmp_path):
    root = '[project]\ndependencies = ["acme-utils"]\n[tool.uv]\nsources.acme-utils = {workspace = true}\n'
    root += 'workspace.members = ["libs/*"]'
    write_files(tmp_path, {"pyproject.toml": root, "libs/a/pyproject.toml": '[project]\nname = "acme_utils"'})
    assert read_requirements([Mention(tmp_path / "pyproject.toml")]).folders == [tmp_path / "libs/a"]


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "acme-utils==1.0 --hash=sha256:HASH"},
        {"Pipfile.lock": json.dumps({"default": {"acme-utils": {"version": "==1.0", "hashes": ["sha256:HASH"]}}})},
        {"poetry.lock": 'package = [{name = "acme-utils", version = "1.0", files = [{hash = "sha256:HASH"}]}]'},
        {"uv.lock": 'package = [{name = "acme-utils", version = "1.0", wheels = [{hash = "sha256:HASH"}]}]'},
    ],
    ids=lambda files: next(iter(files)),
)
def test_the_projects_hash_holds_for_a_new_lock_and_for_one_that_is_there(lock, indexes, files):
    pins = lock({name: text.replace("HASH", indexes.own) for name, text in files.items()})
    assert pins["acme-utils"].sha256 == (indexes.own,)
    locked = Lock(packages={lock.request.key: tuple(pins.values())})
    assert keeps_to_origins(lock.request, locked, read_host_settings())
    with pytest.raises(StepError, match=re.escape("gives hashes for acme-utils 1.0, and none of them")):
        lock({name: text.replace("HASH", "0" * 64) for name, text in files.items()})
    assert not keeps_to_origins(lock.request, locked, read_host_settings())


def test_a_hashed_tool_that_a_package_needs_keeps_its_version(lock, indexes):
    hashed = indexes.add("main", "wheel", "1.0")
    indexes.add("main", "wheel", "2.0")
    user = indexes.add("main", "user", "1.0", "wheel")
    pins = lock({"requirements.txt": f"wheel==1.0 --hash=sha256:{hashed}\nuser==1.0 --hash=sha256:{user}"})
    assert pins["wheel"].sha256 == (hashed,)


def test_hashed_pins_that_contradict_each_other_are_kept(lock, indexes, capsys):
    old, new = (indexes.add("main", "low", version) for version in ("1.0", "2.0"))
    user = indexes.add("main", "user", "1.0", "low<2")
    files = {"requirements.txt": f"low==2.0 --hash=sha256:{new}\nuser==1.0 --hash=sha256:{user}"}
    assert lock(files, "as-of: 2025-01-01")["low"].sha256 == (new,) != (old,)
    assert "depend on low<2" in capsys.readouterr().out


def test_with_another_tensorflow_a_hashed_pin_moves_but_never_to_a_namesake(lock, indexes, capsys):
    old, new = (indexes.add("main", "low", version) for version in ("1.0", "2.0"))
    indexes.add("main", "user", "1.0", "low>=2")
    text = "tensorflow==2.18.0\nuser\nlow==1.0 --hash=sha256:"
    pins = lock({"requirements.txt": text + old}, "as-of: 2025-01-01")
    assert pins["low"].sha256 == (new,)
    assert "low==1.0 is locked as low==2.0" in capsys.readouterr().out
    assert keeps_to_origins(lock.request, Lock(packages={lock.request.key: (*pins.values(),)}), read_host_settings())
    with pytest.raises(StepError, match="may be a stranger's package"):
        lock({"requirements.txt": text + "0" * 64}, "as-of: 2025-01-01")


def test_a_pin_with_metadata_that_only_an_old_pip_took_is_kept(lock, indexes):
    indexes.add("main", "zones", "2019.1")
    indexes.add("main", "frames", "0.24", "zones (>=2011k)")
    indexes.add("main", "frames", "0.25")
    pins = lock({"requirements.txt": "frames==0.24"})
    assert pins["frames"].version == "0.24"
    assert pins["zones"].version == "2019.1"


@pytest.mark.parametrize(("pin", "locked"), [("3.4.0.12", "3.4.1"), ("3.3.0", "3.5.0"), ("2.9", "4.0.0")])
def test_a_pin_that_is_gone_stays_as_near_as_it_can(lock, indexes, pin, locked):
    for version in ("3.4.1", "3.5.0", "4.0.0"):
        indexes.add("main", "vision", version)
    assert lock({"requirements.txt": f"vision=={pin}"}, "as-of: 2025-01-01")["vision"].version == locked


def test_tensorflows_own_hash_holds(lock):
    with pytest.raises(StepError, match="gives hashes for tensorflow"):
        lock({"requirements.txt": f"tensorflow==2.19.1 --hash=sha256:{'0' * 64}"})
