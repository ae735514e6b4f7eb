"""A real TensorFlow image, from `build --push` through each real scheduler to `publish` and `pull`."""

import shutil
from contextlib import ExitStack

import pytest

from tests.cluster.conftest import Team, kubernetes, registries, slurm  # noqa: F401
from tests.engine.conftest import check
from tests.rehearsal.driver import answers_for, build_driver, libraries_of, on_the_driver
from tests.support import cell_of

pytestmark = [pytest.mark.engine, pytest.mark.slow]

CELL = cell_of("2.8.0", "3.10", "11.8", "8.5")
SITE_PACKAGES = "/opt/python/lib/python3.10/site-packages"
SETTINGS = on_the_driver("/rehearsal:/usr/local/cuda/lib64", CELL, "7.5")
ON_THE_DRIVER = {
    name: value for name, value in SETTINGS.items() if name.startswith(("LD_LIB", "SAYS_", "TFMATRIX_STAND"))
}


@pytest.fixture(scope="module")
def driver(real, program, tmp_path_factory):
    """The rehearsal's driver, for the TensorFlow in the image."""
    program("cc")
    folder = tmp_path_factory.mktemp("driver")
    container = check("docker", "create", real.cell["image"]).strip()
    check("docker", "cp", f"{container}:{SITE_PACKAGES}/tensorflow", folder)
    check("docker", "rm", container)
    build_driver(folder / "driver", answers_for(folder).replace(str(folder), SITE_PACKAGES), libraries_of(CELL))
    shutil.rmtree(folder / "tensorflow")
    return folder / "driver"


@pytest.fixture
def team(real, registries, tmp_path, monkeypatch):  # noqa: F811
    repository = f"{registries[0].host}/team/{tmp_path.name.lower().replace('_', '')}"
    monkeypatch.setenv("TFMATRIX_REPOSITORY", repository)
    (real.pushed,) = real.cells("build", "--push", exit_code=0)
    shutil.copy(real.workspace.report_file, tmp_path / "cpu.json")
    for file in (real.workspace.matrix_file, real.workspace.lock_file):
        shutil.copy(file, tmp_path)
    with ExitStack() as stack, monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
        yield Team(tmp_path, repository, stack)
    check("docker", "rmi", f"{repository}:{CELL.id}")


def pass_the_preflight_and_publish(team, real, validate):
    (cell,) = team.run(*validate, "--gpu", "off")["cells"]
    assert cell["status"] == "preflight-passed"
    assert cell["cudnn_loaded"] == "8.5.0"
    assert [(one["name"], one["outcome"]) for one in cell["checks"]] == [
        (one["name"], one["outcome"]) for one in real.pushed["checks"]
    ]
    assert cell["measured"]["fingerprint"] == real.pushed["measured"]["fingerprint"]
    team.run("publish", "--allow-preflight")
    assert team.run("pull", team.repository, "--gpu", "T4", "--dry-run")["digest"] == real.pushed["digest"]


def fail_on_the_driver(team, cell, *reports):
    codes = {one["name"]: one["code"] for one in cell["checks"] if one["name"].startswith("gpu0-")}
    assert codes.keys() >= {"gpu0-training", "gpu0-matmul-xla", "gpu0-convolution", "gpu0-rnn"}
    assert set(codes.values()) == {"wrong-result"}
    assert cell["status"] == "failed"
    assert team.run("publish", "--allow-preflight", *reports, status=1)["published"] == []
    team.run("pull", team.repository, "--gpu", "T4", "--dry-run", status=1)
    assert "failed-on-gpu" in team.said


def test_kubernetes(team, real, kubernetes, driver):  # noqa: F811
    validate = ["validate", "--pushed", "cpu.json", "--on", "kubernetes"]
    team.assert_machines_fault(team.run(*validate, status=3), "container-no-gpu-access")
    pass_the_preflight_and_publish(team, real, validate)
    kubernetes.set_toolkit(ON_THE_DRIVER, {str(driver): "/rehearsal"})
    fail_on_the_driver(team, *team.run(*validate, "--runtime-class", "nvidia", status=1)["cells"])


def test_slurm(team, real, slurm, driver, monkeypatch):  # noqa: F811
    validate = ["validate", "--pushed", "cpu.json", "--on", "slurm"]
    pass_the_preflight_and_publish(team, real, validate)
    monkeypatch.setenv("APPTAINER_BIND", f"{driver}:/rehearsal")
    for name, value in ON_THE_DRIVER.items():
        monkeypatch.setenv(f"APPTAINERENV_{name}", value)
    fail_on_the_driver(team, *team.run(*validate, "--kind", "t4", status=1)["cells"])


def test_a_job_of_the_users_own(team, real, driver, docker_run, monkeypatch):
    def output_of(name, before):
        variables = [f"--env={name}={value}" for name, value in ON_THE_DRIVER.items()]
        options = [f"--volume={driver}:/rehearsal", *variables]
        with monkeypatch.context() as patch:
            patch.delenv("DOCKER_HOST")
            done = docker_run(
                real.cell["image"], "sh", "-c", f"{before}; tfmatrix-validate --json 2>&1", options=options
            )
        (team.folder / name).write_text(done.stdout)

    team.run("publish", "--allow-preflight", "--report", "cpu.json")
    output_of("changed.out", f"echo >> {SITE_PACKAGES}/six.py")
    (unused,) = team.run("report", "cpu.json", "changed.out", status=1)["unused"]
    assert "not from any pushed image" in unused["reason"]

    output_of("job.out", "echo The job starts.")
    _, cell = team.run("report", "cpu.json", "job.out", status=1)["cells"]
    assert cell["digest"] == real.pushed["digest"]
    fail_on_the_driver(team, cell, "--report", "cpu.json", "--report", "job.out")
