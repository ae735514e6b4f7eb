"""Dependency files that are alternatives: one leads, the others complete it, and one that is refuted gives way."""

import pytest
import yaml

from tests.support import write_files
from tfmatrix._plan.matrix import read_matrix

pytestmark = pytest.mark.network  # uv runs, though only against an index on loopback

CONDA = "dependencies:\n  - tensorflow=2.17.1\n  - helper=1.0\n  - numpy=1.26\n"
STALE = "tensorflow==2.17.1\nhelper==1.0\nnumpy==2.0"


def setup_py(*requirements):
    return f"import setuptools\nsetuptools.setup(name='own', install_requires={list(requirements)})"


@pytest.fixture
def start(cli, tmp_path, indexes, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
    for version in ("2.15.1", "2.16.2", "2.17.1"):
        indexes.add("main", "tensorflow", version, "numpy<2")
    for name, version in (("numpy", "1.26"), ("numpy", "2.0"), ("helper", "1.0"), ("helper", "2.0"), ("extra", "1.0")):
        indexes.add("main", name, version)

    def run(files):
        write_files(tmp_path, files)
        done = cli("init", "--from", ".", "--as-of", "2024-10-24")
        assert done.exit_code == 0, done.stderr
        return yaml.safe_load((tmp_path / "matrix.yaml").read_text()), done.stderr

    return run


def test_the_best_file_stays_if_it_resolves(start):
    matrix, said = start({"requirements.txt": "tensorflow==2.17.1\nhelper==2.0", "environment.yml": CONDA})
    assert matrix["requirements"] == ["requirements.txt"]
    assert "warning" not in said


@pytest.mark.parametrize(
    ("refuted", "why"),
    [
        (STALE, "in place of requirements.txt, as its packages cannot all have the versions"),
        ("tensorflow==2.17.1\nno-such-package", "in place of requirements.txt, as the index has no no-such-package"),
        ("tensorflow==2.17.1\nhelper=>1.0", "passed over, as another file serves: requirements.txt"),
    ],
)
def test_a_refuted_file_gives_way_to_one_that_resolves(start, refuted, why):
    matrix, said = start({"requirements.txt": refuted, "environment.yml": CONDA})
    assert matrix["requirements"] == ["environment.yml"]
    assert why in said


@pytest.mark.parametrize(
    "other",
    [
        {"environment.yml": CONDA.replace("1.26", "2.0")},  # it is refuted too
        {"environment.yml": CONDA.replace("2.17.1", "2.15.1")},  # it has another Keras
        {"setup.py": setup_py("tensorflow", "helper")},  # it would lose all the pins
    ],
)
def test_a_refuted_file_stays_if_no_other_is_as_good(start, other):
    matrix, said = start({"requirements.txt": STALE} | other)
    assert matrix["requirements"][0] == "requirements.txt"
    assert "in place of" not in said


def test_loose_metadata_serves_if_loosening_cannot_help_and_keeps_the_files_tensorflow(start):
    files = {"requirements.txt": "tensorflow==2.16.2\nhelper==1.0\nno-such-package", "setup.py": setup_py("tensorflow")}
    matrix, _ = start(files)
    assert matrix["requirements"] == ["setup.py"]
    assert matrix["matrix"]["tensorflow"] == "2.16.2"


def test_a_file_that_is_not_used_still_says_which_tensorflow_and_python(start):
    other = "dependencies:\n  - python=3.10\n  - tensorflow=2.16\n"
    matrix, said = start({"requirements.txt": "tensorflow", "environment.yml": other})
    assert (matrix["matrix"]["tensorflow"], matrix["matrix"]["python"]) == ("2.16.2", "3.10")
    assert "in environment.yml" in said


def test_metadata_completes_a_file_and_does_not_overrule_it(start, tmp_path):
    setup = setup_py(
        "tensorflow==2.15.1", "helper[more]>=2", "numpy>=1.20", "extra", "numpy===1.26", "not a requirement!"
    )
    matrix, said = start({"requirements.txt": "tensorflow==2.17.1\nhelper==1.0\nnumpy<2", "setup.py": setup})
    assert matrix["matrix"]["tensorflow"] == "2.17.1"
    assert "helper==1.0 for the package's own helper[more]>=2" in said
    assert "passed over, as another file serves: setup.py" in said
    ((_, custom),) = read_matrix(tmp_path / "matrix.yaml").rules
    assert set(custom.pip) == {"helper==1.0", "helper[more]", "numpy<2", "numpy>=1.20", "numpy===1.26", "extra"}
    assert custom.incidental == ("extra",)


@pytest.mark.parametrize(
    ("settings", "helpers"),
    [
        ("requirements: [requirements.txt, setup.py]", {"helper==1.0", "helper>=2"}),
        (
            "as-of: 2024-10-24\nrules: [{match: {tensorflow: 2.17}, requirements: [requirements.txt, setup.py]}]",
            {"helper==1.0", "helper"},
        ),
    ],
)
def test_metadata_gives_way_only_in_best_effort_mode(matrix_file, tmp_path, settings, helpers):
    write_files(tmp_path, {"requirements.txt": "helper==1.0", "setup.py": setup_py("helper>=2")})
    _, custom = read_matrix(matrix_file(f"matrix: {{tensorflow: 2.17}}\n{settings}")).rules[-1]
    assert set(custom.pip) == helpers
