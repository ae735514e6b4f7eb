"""These tests use tfmatrix as its users do: installed outside the checkout, against a real engine."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import docker
import pytest
from uv import find_uv_bin

from tests.rehearsal.driver import answers_for, build_driver, on_the_driver
from tests.support import cell_of
from tfmatrix._core.stored import write_json
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.client import Engine

CHECKOUT = Path(__file__).parents[2]

# Wheels unpack several times faster than conda's old archives, so this is the quickest real image to build.
REAL_MATRIX = "matrix: {tensorflow: 2.8.0, python: 3.10, cuda: 11.8, cudnn: 8.5}"


def check(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class ProjectFolder:
    """A folder with a matrix file, and an installed tfmatrix to run in it."""

    def __init__(self, path, program, matrix):
        self.path = path
        self.program = program
        self.workspace = Workspace(path / "matrix.yaml")
        self.repository = f"tfmatrix-test-{self.workspace.id}"
        self.workspace.matrix_file.write_text(f"repository: {self.repository}\n{matrix}\n")

    def start(self, *arguments, program=None):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([program or self.program, *arguments], cwd=self.path, text=True, **pipes)

    def run(self, *arguments, program=None):
        process = self.start(*arguments, program=program)
        stdout, stderr = process.communicate()
        print(stderr)
        assert "Traceback" not in stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def cells(self, *arguments, exit_code, program=None):
        done = self.run(*arguments, "--json", "--gpu", "off", program=program)
        assert done.returncode == exit_code
        return json.loads(done.stdout)["cells"]


@pytest.fixture(scope="session")
def engine():
    try:
        client = docker.from_env(timeout=600)
        client.ping()
    except docker.errors.DockerException as error:
        pytest.skip(f"no Docker engine: {error}")
    return client


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("sources")
    for name in ("src", "dockerfiles"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore", ".gitattributes"):
        shutil.copy(CHECKOUT / name, folder)
    check("git", "init", cwd=folder)
    check("git", "add", ".", cwd=folder)
    check("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Test", cwd=folder)
    return folder


def install(folder, requirement):
    check(find_uv_bin(), "venv", "--python", sys.executable, folder)
    check(find_uv_bin(), "pip", "install", "--python", folder / "bin/python", requirement)
    return folder / "bin/tfmatrix"


@pytest.fixture(scope="session")
def from_wheel(sources, tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    check(find_uv_bin(), "build", "--python", sys.executable, "--out-dir", dist, sources)  # by way of the sdist
    return install(tmp_path_factory.mktemp("from-wheel"), next(dist.glob("*.whl")))


@pytest.fixture(scope="session")
def from_git(sources, tmp_path_factory):
    return install(tmp_path_factory.mktemp("from-git"), f"git+{sources.as_uri()}")


@pytest.fixture(scope="session")
def new_folder(engine, own_cache, tmp_path_factory):
    folders = []

    def make(program, matrix):
        folders.append(ProjectFolder(tmp_path_factory.mktemp("project"), program, matrix))
        return folders[-1]

    yield make
    for folder in reversed(folders):
        folder.run("clean")


@pytest.fixture(scope="session")
def real(new_folder, from_wheel):
    """A folder in which a real TensorFlow image has been locked, built and validated; its result is `cell`."""
    folder = new_folder(from_wheel, REAL_MATRIX)
    (folder.cell,) = folder.cells("build", exit_code=0)
    return folder


@pytest.fixture(scope="session")
def sibling(real, new_folder):
    """Makes a folder that starts from the real one's lock and stages, and so builds only what lies above them."""

    def make(matrix):
        folder = new_folder(real.program, matrix)
        shutil.copy(real.workspace.lock_file, folder.path)
        stages = json.loads((real.workspace.state / "images.json").read_text())["stages"]
        write_json(folder.workspace.state / "images.json", {"stages": stages})
        return folder

    return make


@pytest.fixture(scope="session")
def holds_password(engine, private_index):
    """Whether an image, with its layers, settings and history, or a folder has the private index's password."""

    def search(where):
        patterns = ["-e", private_index.PASSWORD, "-e", private_index.HEADER]
        if isinstance(where, Path):
            return subprocess.run(["grep", "-rqF", *patterns, where]).returncode != 1
        with subprocess.Popen(["docker", "save", where], stdout=subprocess.PIPE) as save:
            found = subprocess.run(["grep", "-azqF", *patterns], stdin=save.stdout).returncode != 1
        return found or save.returncode != 0

    return search


@pytest.fixture(scope="session")
def docker_run(engine):
    def run(image, *command, options=(), stdin=""):
        command = ["docker", "run", "--rm", "--interactive", "--pull=never", *options, image, *command]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=900)

    return run


@pytest.fixture(scope="session")
def debian(real):
    return json.loads(real.workspace.report_file.read_text())["base"]["name"]


@pytest.fixture
def buildx():
    if subprocess.run(["docker", "buildx", "version"], capture_output=True).returncode:
        pytest.skip("no buildx")


@pytest.fixture
def files_of(docker_run):
    """Lists each file of an image with its kind, mode, owner, target and hash."""
    listing = r"""
        cd / && set -- $(ls -d bin etc lib opt root tmp usr var) -regex 'etc/\(hosts\|hostname\|resolv.conf\)' -prune -o
        find "$@" -printf '%p %y %m %U:%G %l\n' | sort && find "$@" -type f -exec md5sum {} + | sort -k 2
    """
    return lambda image: set(docker_run(image, "sh", "-c", listing).stdout.splitlines())


@pytest.fixture
def with_a_gpu(monkeypatch, tmp_path, program):
    """Does the work of NVIDIA's toolkit, on a host with SELinux, no nvidia-smi, and devices for the group 44."""
    program("cc")
    build_driver(tmp_path / "driver", answers_for())
    (tmp_path / "driver").chmod(0o755)
    asked = []
    create = Engine("test").api.__class__.create_container

    def give(gpus):
        def create_container(api, image, **options):
            config = options["host_config"]
            requests = config.pop("DeviceRequests", None)
            if requests:
                asked.append({**options, "requests": requests})
                config["Devices"] = [
                    {"PathOnHost": "/dev/null", "PathInContainer": "/dev/nvidia0", "CgroupPermissions": "rwm"}
                ]
                config["Binds"] = [
                    *config.get("Binds", ()),
                    f"{tmp_path}/driver/libcuda.so.1:/usr/lib/wsl/lib/libcuda.so.1",
                ]
                settings = on_the_driver(
                    options["environment"].get("LD_LIBRARY_PATH", "/usr/local/cuda/lib64") + ":/usr/lib/wsl/lib",
                    cell_of("2.8.0", "3.10", "11.8", "8.5"),
                    "8.6",
                    gpus,
                )
                options["environment"] |= {
                    name: settings[name]
                    for name in ("SAYS_YES_GPUS", "LD_LIBRARY_PATH", "TFMATRIX_STAND_IN_CAPABILITY")
                }
            return create(api, image, **options)

        monkeypatch.setattr("docker.APIClient.create_container", create_container)
        monkeypatch.setattr(Engine, "security_options", ["label=disable"])
        return asked

    return give
