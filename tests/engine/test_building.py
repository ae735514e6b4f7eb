"""The builders, on small cells: the real Dockerfiles, with a lock that swaps each large package for a tiny one.

These images hold Python and no TensorFlow, so their validation runs and fails at the import.
"""

import json
import re
import signal
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

from tfmatrix._core.errors import StepError
from tfmatrix._core.paths import DOCKERFILES
from tfmatrix._core.streams import END_OF_TAR, tar_entry
from tfmatrix._engine import builder
from tfmatrix._engine.client import Engine
from tfmatrix._engine.credentials import open_registry
from tfmatrix._engine.image_store import ImageStore
from tfmatrix._engine.transfer import push
from tfmatrix._lock.components import requests_of
from tfmatrix._lock.lock_file import Lock, format_lock, read_lock
from tfmatrix._oci.layer_cache import LayerCache
from tfmatrix._oci.uploads import Uploader
from tfmatrix._plan.expand import make_plan
from tfmatrix._plan.matrix import read_matrix

pytestmark = pytest.mark.engine

# Python 3.10, whose bytecode is the hardest to make the same twice.
MATRIX = "matrix: {tensorflow: 2.8.0, python: 3.10, cuda: 11.8, cudnn: [8.6, 8.7, 8.8]}"
FIRST = "*-cudnn8.6"

# Each differs from the others, since some storage drivers make no layer of files that are already there.
SWAPS = {
    "tensorflow==": "six",
    "cublas": "packaging",
    "cusolver": "typing-extensions",
    "nvcc": "nvidia-cuda-nvcc-cu11",
    "cudnn-cu11==8.6": "nvidia-cuda-runtime-cu11",
    "cudnn-cu11==8.8": "nvidia-cuda-runtime-cu12",
}


def write_small_lock(folder):
    """cuDNN 8.7 gets a hash that no file has."""
    shipped = read_lock(Path(__file__).parents[2] / "matrix.lock")
    pins = {pin.name: pin for pins in shipped.packages.values() for pin in pins}
    packages = {}
    for key, request in requests_of(make_plan(read_matrix(folder.workspace.matrix_file)).cells, Lock()).items():
        if request.source == "conda":
            packages[key] = shipped.packages[key]
        elif "cudnn-cu11==8.7" in key.specs[0]:
            packages[key] = (replace(pins["six"], sha256=("0" * 64,)),)
        else:
            packages[key] = tuple(pins[small] for large, small in SWAPS.items() if large in str(key))
    folder.workspace.lock_file.write_text(format_lock(Lock(shipped.base, "", packages)))


def containers(engine):
    return {container["Id"] for container in engine.api.containers(all=True)}


def stop_at(folder, engine, stage, stop_signal):
    before = containers(engine)
    process = folder.start("build", "--gpu", "off")
    assert any(f"building {stage}" in line for line in process.stderr)
    while stop_signal == signal.SIGINT and not containers(engine) - before:
        time.sleep(0.05)
    process.send_signal(stop_signal)
    process.communicate()
    return process.returncode, containers(engine) - before


@pytest.fixture(scope="module")
def small(new_folder, from_git, engine):
    """A build that was interrupted, then killed, and then started twice at once."""
    folder = new_folder(from_git, MATRIX)
    write_small_lock(folder)
    folder.images_before = set(engine.api.images(quiet=True, all=True))
    folder.interrupted = stop_at(folder, engine, "system", signal.SIGINT)
    folder.interrupted_report = json.loads(folder.workspace.report_file.read_text())
    stop_at(folder, engine, "with-python", signal.SIGKILL)
    runs = [folder.start("build", "--gpu", "off", "--json") for _ in range(2)]
    folder.outputs = [run.communicate() for run in runs]
    print(folder.outputs)
    folder.exit_codes = [run.returncode for run in runs]
    folder.results = json.loads(folder.workspace.report_file.read_text())["cells"]
    return folder


def own_tags(folder, engine, repository):
    in_full = (tag for image in engine.api.images() for tag in image["RepoTags"] or ())
    tags = (tag.rpartition("/")[2] for tag in in_full)  # Podman writes a short name out
    return [tag for tag in tags if tag.startswith(f"{repository}:") and folder.workspace.id in tag]


def test_ctrl_c_leaves_no_container_and_a_report_that_says_so(small):
    assert small.interrupted == (130, set())
    assert {name[-3:] for name in small.interrupted_report["unfinished"]} >= {"8.6", "8.8"}  # 8.7 fails early


def test_the_run_after_a_kill_carries_on_and_no_stage_is_built_twice(small, engine):
    built = re.findall(r"building (\S+)", "".join(stderr for _, stderr in small.outputs))
    assert "cuda-blas" not in built
    assert all(stderr.count("building dependencies\n") <= 1 for _, stderr in small.outputs)
    assert built.count("image") == 2
    assert not own_tags(small, engine, "tfmatrix-stage")
    assert not engine.volumes.list(filters={"name": small.workspace.id})


def test_two_runs_in_one_folder_take_turns_and_agree(small):
    assert small.exit_codes == [1, 1]
    assert sum("Waiting for the other" in stderr for _, stderr in small.outputs) == 1
    first, second = ([cell["image_id"] for cell in json.loads(stdout)["cells"]] for stdout, _ in small.outputs)
    assert first == second


def test_a_wrong_hash_fails_its_cell_and_no_other(small):
    assert [cell["checks"][0]["name"] for cell in small.results] == ["import", "build", "import"]
    failed = small.results[1]
    assert failed["status"] == "failed"
    assert failed["image_id"] is None
    assert "differs from the lock file" in failed["checks"][0]["detail"]
    assert "Hash mismatch" in (small.path / f"build/logs/{failed['id']}.log").read_text()


def test_images_differ_only_in_their_own_layers(small, engine):
    first, second = (engine.api.inspect_image(small.results[at]["image_id"])["RootFS"]["Layers"] for at in (0, 2))
    names = ["base", "cuda-blas", "cuda-solvers", "compiler", "cudnn", "system", "python", "dependencies"]
    names += ["bytecode", "probe"]
    assert [name for name, one, other in zip(names, first, second, strict=True) if one != other] == [
        "cudnn",
        "system",
        "probe",
    ]


def test_no_layer_above_the_base_has_to_be_saved_from_the_engine(small, engine):
    _, *layers = engine.api.inspect_image(small.results[0]["image_id"])["RootFS"]["Layers"]
    assert all(map(LayerCache(small.workspace).layer, layers))


def one_file(size):
    return [*tar_entry("a", size, [bytes(size)]), END_OF_TAR]


def load_on_top(store, layer, tag, image_id):
    return store.load(store.describe(image_id).with_layer(layer.diff_id, "COPY a /"), tag, "a", image_id)


def test_a_layer_that_turns_out_damaged_leaves_no_image_and_leaves_the_cache(small, engine):
    cache = LayerCache(small.workspace)
    before = engine.api.images(all=True)
    layer = cache.add_tar(one_file(3_000_000))
    layer.file.write_bytes(layer.file.read_bytes()[:-8] + bytes(8))  # the checksum, which is read last
    with pytest.raises(StepError, match=r"dropped from the cache"):
        load_on_top(ImageStore(Engine("test"), cache, 60), layer, "tfmatrix-damaged:1", small.results[0]["image_id"])
    assert len(engine.api.images(all=True)) == len(before)
    assert not cache.layer(layer.diff_id)


def test_a_layer_that_the_engine_has_is_not_sent_again(small, engine):
    cache = LayerCache(small.workspace)
    sizes = []
    tag = f"{small.repository}:again"

    def meter(text, total):
        sizes.append(total)
        return nullcontext(lambda count: None)

    store = ImageStore(Engine(small.workspace.id), cache, 60, meter)
    images = set()
    for was_sent in (True, False):
        images.add(load_on_top(store, cache.add_tar(one_file(2_000_000)), tag, small.results[0]["image_id"]))
        assert any(sizes) == was_sent
        sizes.clear()
    engine.api.remove_image(tag)
    assert len(images) == 1


@pytest.mark.slow
def test_a_host_that_cannot_install_makes_the_same_layers_in_containers(
    small, new_folder, engine, cli, monkeypatch, tmp_path
):
    other = new_folder(small.program, MATRIX)
    write_small_lock(other)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(builder, "can_install_here", lambda: False)
    try:
        (cell,) = json.loads(cli("build", "--json", "--gpu=off", "-f", str(other.workspace.matrix_file), FIRST).stdout)[
            "cells"
        ]
        assert "[python] RUN " in (other.path / f"build/logs/{cell['id']}.log").read_text()
        ours, theirs = (engine.api.inspect_image(one["image_id"])["RootFS"] for one in (small.results[0], cell))
        assert ours == theirs
    finally:
        other.run("clean")


def test_python_knows_todays_terminals_and_not_thousands(small, docker_run):
    script = """
        for name in xterm xterm-256color screen.xterm-256color tmux-256color vt220; do
            TERM=$name python -c 'import curses; curses.setupterm()' || exit
        done
        find /opt/python/share/terminfo | wc -l
    """
    assert int(docker_run(small.results[0]["image_id"], "sh", "-c", script).stdout) < 500


def test_the_loader_finds_cuda_without_the_environment(small, docker_run):
    listed = docker_run(small.results[0]["image_id"], "env", "-i", "/sbin/ldconfig", "-p").stdout
    assert "=> /usr/local/cuda/lib64/libcudart.so.11.0" in listed


@pytest.mark.usefixtures("buildx")
def test_buildkit_makes_the_same_image_from_the_same_dockerfile(small, new_folder, from_git, engine, files_of):
    other = new_folder(from_git, MATRIX)
    write_small_lock(other)
    (cell,) = other.cells("build", "--builder", "buildx", FIRST, exit_code=1)
    assert cell["checks"] == small.results[0]["checks"]

    images = [small.results[0]["image_id"], cell["image_id"]]
    by_sdk, by_buildkit = (files_of(image) for image in images)
    assert any(line.endswith("/site-packages/six.py") for line in by_sdk)
    assert not by_sdk ^ by_buildkit
    configs = [engine.api.inspect_image(image)["Config"] for image in images]
    for key in ("Cmd", "Entrypoint", "Labels", "Volumes"):
        assert (configs[0].get(key) or None) == (configs[1].get(key) or None)
    assert sorted(configs[0]["Env"]) == sorted(configs[1]["Env"])
    other.run("clean")


def test_bytecode_does_not_depend_on_the_names_that_the_compiling_process_holds(small, docker_run):
    script = """
        cd /tmp && cat > compile.py && echo 'def f(rare_name): pass' > m.py
        for held in rare_name another; do
            python -B -c "$held = 0; exec(open('compile.py').read())" /tmp/m.py && md5sum /out/tmp/__pycache__/m.*
        done
    """
    compiler = (DOCKERFILES / "base/compile_modules.py").read_text()
    first, second = docker_run(small.results[0]["image_id"], "sh", "-c", script, stdin=compiler).stdout.splitlines()
    assert first == second


@pytest.mark.slow
def test_without_the_cache_an_image_is_still_current_and_can_be_pushed(small, engine, new_registry):
    image_id = small.results[0]["image_id"]
    cache = LayerCache(small.workspace)
    layers = engine.api.inspect_image(image_id)["RootFS"]["Layers"]
    assert cache.config(image_id)
    assert small.run("clean", "--keep-images").returncode == 0
    assert not cache.config(image_id)
    assert [cell["image_id"] for cell in small.cells("build", FIRST, exit_code=1)] == [image_id]

    repository = new_registry().repository
    store = ImageStore(Engine(small.workspace.id), cache, 300)
    digest, _ = push(store, Uploader(open_registry(repository), zstd=False, at_once=4), image_id, "one")
    assert engine.images.pull(f"{repository}@{digest}").attrs["RootFS"]["Layers"] == layers
    engine.api.remove_image(f"{repository}@{digest}")


def test_a_step_that_takes_too_long_is_stopped(small, engine):
    small.workspace.matrix_file.write_text(small.workspace.matrix_file.read_text().replace("3.10", "[3.9, 3.10]"))
    assert small.run("lock", f"*-py3.9-{FIRST}").returncode == 0  # the limit holds for locking too
    before = containers(engine)
    (cell,) = small.cells("build", "--timeout", "1", f"*-py3.9-{FIRST}", exit_code=1)
    assert re.search(r"\w: not done in 1 s", cell["checks"][0]["detail"])
    assert not containers(engine) - before


def test_remove_and_clean_take_only_what_tfmatrix_made(small, engine):
    removed, _, mine = small.results
    engine.api.tag(mine["image_id"], small.repository, "mine")
    (cell,) = small.cells("build", "--remove", removed["id"], exit_code=1)
    assert cell["removed"]
    assert sorted(own_tags(small, engine, small.repository)) == [f"{small.repository}:mine", mine["image"]]
    assert small.run("clean").returncode == 0
    assert own_tags(small, engine, small.repository) == [f"{small.repository}:mine"]
    engine.api.remove_image(f"{small.repository}:mine")


@pytest.mark.slow
def test_clean_leaves_nothing_behind_even_after_a_kill(small, engine):
    assert small.run("clean").returncode == 0
    process = small.start("build", "--gpu", "off", FIRST)
    assert any("building stack" in line for line in process.stderr)
    time.sleep(0.7)  # into its steps
    process.kill()
    process.communicate()
    time.sleep(2)  # the engine finishes the step that it is in
    assert small.run("clean").returncode == 0
    left = [image for image in engine.api.images() if image["Id"] not in small.images_before]
    assert [image for image in left if "tfmatrix-base" not in str(image["RepoTags"])] == []
