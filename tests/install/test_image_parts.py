"""The installer, as it makes a layer's files on this host."""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.support import CHECKOUT, install_recipe, write_files
from tfmatrix._core.pins import Pin
from tfmatrix._core.streams import read_tar
from tfmatrix._install import layout
from tfmatrix._install.recipe import NEEDS_A_CONTAINER, Cuda, Packages, Python, Wheels
from tfmatrix._lock.lock_file import read_lock
from tfmatrix._oci.blobs import read_layer, write_layer
from tfmatrix._oci.layer_tars import tar_of_archive, tar_of_folder

SITE = "opt/python/lib/python3.7/site-packages"
SHIPPED = read_lock(CHECKOUT / "matrix.lock").packages


def wheels_of(*pins, own_file=""):
    return Wheels(Packages(pins), "3.7", "2.28", Python("3.7", Packages()), own_file)


@pytest.fixture
def from_wheel(tmp_path, write_wheel):
    def install(files, kind=wheels_of):
        file = tmp_path / "tensorflow-1.0-py3-none-any.whl"
        pin = Pin("tensorflow", "1.0", 0, (write_wheel(file, files),))
        return install_recipe(kind(pin, own_file=str(file)), tmp_path)

    return install


def test_a_wheel_holds_nothing_of_the_machine_that_installed_it_and_lists_its_files(from_wheel):
    kept = ["tensorflow/include/a/cuda_config.h", "tensorflow/includes.py", "numpy/include/a.h"]
    names = [*kept, "tensorflow/include/a/my_cuda_config.h", "tensorflow_core/include/d.h"]
    more = {
        "tensorflow-1.0.dist-info/entry_points.txt": "[console_scripts]\nsaved = a:b\npip3.11 = a:b\n",
        "tensorflow-1.0.data/headers/b.h": "",
    }
    root = from_wheel(dict.fromkeys(names, "") | more)
    assert [name for name in names if (root / SITE / name).exists()] == kept
    assert (root / "opt/python/bin/saved").read_text().startswith("#!/opt/python/bin/python\n")
    files = {path for path in root.rglob("*") if path.is_file()}
    record = (root / SITE / "tensorflow-1.0.dist-info/RECORD").read_text()
    assert {(root / SITE / line.split(",")[0]).resolve() for line in record.split()} == files
    assert not [path for path in files if "3.1" in str(path.relative_to(root)) or sys.prefix in path.read_text()]


def test_a_wheel_with_another_hash_is_refused(tmp_path, indexes, capfd):
    indexes.add("main", "ours", "1.0")
    with pytest.raises(subprocess.CalledProcessError):
        install_recipe(wheels_of(Pin("ours", "1.0", 0, ("0" * 64,))), tmp_path)
    assert "Hash mismatch" in capfd.readouterr().out
    assert not any((tmp_path / "out").iterdir())


def test_cuda_keeps_one_copy_of_a_library_its_licence_and_nothing_that_is_unused(tmp_path, indexes, write_wheel):
    names = ["libcudnn.so.8", "libcudnn.so.8.5.0", "libnpp.so.1", "libcufft.so.10", "stubs/libcuda.so", "ptxas"]
    files = {f"nvidia/lib/{name}": name[:8] for name in names} | {"nv-1.dist-info/License.txt": "terms"}
    sha256 = write_wheel(tmp_path / "links/nv-1-py3-none-any.whl", files)
    wheels = Packages(specs=(f"{(tmp_path / 'links/nv-1-py3-none-any.whl').as_uri()} --hash=sha256:{sha256}",))
    root = install_recipe(Cuda(Packages(), wheels, ("libcufft",), ("libnpp",)), tmp_path)
    found = {
        path.name: str(path.readlink()) if path.is_symlink() else path.stat().st_mode & 0o777
        for path in root.rglob("*.*")
    }
    assert found == {
        "libcudnn.so.8.5.0": 0o644,
        "libcudnn.so.8": "libcudnn.so.8.5.0",
        "libcudnn.so": "libcudnn.so.8",
        "License.txt": 0o644,
    }
    assert os.access(root / "usr/local/cuda/bin/ptxas", os.X_OK)


@pytest.mark.network
def test_no_source_archive_is_built_on_the_host(tmp_path):
    gast = next(pin for pins in SHIPPED.values() for pin in pins if (pin.name, pin.version) == ("gast", "0.2.2"))
    with pytest.raises(subprocess.CalledProcessError) as raised:
        install_recipe(wheels_of(gast), tmp_path)
    assert raised.value.returncode == NEEDS_A_CONTAINER


@pytest.mark.network
def test_two_folders_umasks_and_users_give_the_same_layers(tmp_path, request):
    """Only root can be another user, and then only with a Python that others may run."""
    conda, wheels = (pins for key, pins in SHIPPED.items() if key.owner and key.owner.tensorflow == "2.19.1")
    python = Python("3.12", Packages(conda))
    some = Packages(tuple(pin for pin in wheels if pin.name in ("pip", "wheel", "markdown", "wrapt")))
    elsewhere = Path(tempfile.mkdtemp(prefix="a longer name "))
    request.addfinalizer(lambda: shutil.rmtree(elsewhere))
    elsewhere.chmod(0o777)
    can_change = not os.getuid() and not subprocess.call(
        ["sh", "-c", f"{sys.executable} -c 'import tfmatrix'"], user=4321
    )
    user = {"user": 4321, "env": os.environ | {"HOME": str(elsewhere)}} if can_change else {}
    for recipe in (python, Wheels(some, "3.12", "2.28", python)):
        (other := elsewhere / type(recipe).__name__).mkdir()
        other.chmod(0o777)
        roots = install_recipe(recipe, tmp_path / other.name), install_recipe(recipe, other, umask=0o077, **user)
        assert len(list(roots[0].rglob("*"))) > 500
        assert len({hashlib.sha256(b"".join(tar_of_folder(root, 1))).digest() for root in roots}) == 1


def test_a_layer_is_the_same_from_a_folder_and_from_the_engines_tar_and_is_named_for_its_tar(tmp_path):
    (tmp_path / "out/a").mkdir(parents=True)
    (tmp_path / "out/a/large").write_bytes(os.urandom(1_000_001))
    (tmp_path / "out/a.link").symlink_to("a")
    (tmp_path / "out" / ("long" * 50)).touch(0o755)
    with tarfile.open(tmp_path / "saved", "w") as saved:
        saved.add(tmp_path / "out", "out")
    layer = write_layer(tar_of_folder(tmp_path / "out", 7), tmp_path / "layer")
    tar = b"".join(tar_of_archive([(tmp_path / "saved").read_bytes()], 7))
    assert layer.diff_id[7:] == hashlib.sha256(tar).hexdigest()
    assert layer.tar_size == len(tar)
    assert read_layer(layer.file) == layer
    assert [entry.mtime for entry, _ in read_tar(layer.tar())] == [7, 7.5, 7, 7]


@pytest.mark.parametrize(("requires", "is_kept"), [("Requires-Dist: tensorboard~=2.19", True), ("", False)])
def test_the_command_tensorboard_is_left_out_if_its_package_is_not_installed(tmp_path, requires, is_kept):
    metadata = "lib/python3.11/site-packages/tensorflow-2.22.0.dist-info/METADATA"
    write_files(tmp_path / "prefix", {"bin/tensorboard": "#!/usr/bin/python\n", metadata: requires})
    layout.put_wheels(tmp_path / "prefix", tmp_path / "image", "3.11", layout.move, "/opt/python")
    assert (tmp_path / "image/bin/tensorboard").exists() is is_kept
