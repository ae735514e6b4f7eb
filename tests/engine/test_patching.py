"""Patch a Debian package of the base, and replace a published image with the patched one."""

import json
import shutil
import subprocess
import tarfile
from io import BytesIO

import pytest

from tests.engine.conftest import REAL_MATRIX, check
from tfmatrix._core.paths import DOCKERFILES
from tfmatrix._lock.lock_file import read_lock

pytestmark = pytest.mark.engine

# Debian's mirrors drop old versions, so this base only claims to have one. That version had one more file.
AGE = """
sed -i '/^Package: liblzma5$/,/^$/s/^Version: .*/Version: 5.4.0-0/' /var/lib/dpkg/status
echo flawed > /usr/share/doc/liblzma5/flawed
echo /usr/share/doc/liblzma5/flawed >> /var/lib/dpkg/info/liblzma5:amd64.list
"""


@pytest.fixture
def old_base(engine, debian):
    container = engine.containers.run(debian, ["sh", "-ec", AGE], detach=True)
    assert container.wait()["StatusCode"] == 0
    container.commit("tfmatrix-test-old-base", container.short_id, changes='CMD ["bash"]')
    container.remove()
    yield f"tfmatrix-test-old-base:{container.short_id}"
    subprocess.run(["docker", "rmi", "--force", f"tfmatrix-test-old-base:{container.short_id}"], capture_output=True)


def test_the_layer_of_a_step_has_its_new_files_its_owners_and_its_deletions(debian):
    step = (
        "rm -r /usr/share/doc/bash /etc/issue; echo x > /usr/bin/new; chown 7:42 /usr/bin/new; chmod 2755 /usr/bin/new"
    )
    script = 'sh -c "$0" changes-of sh -c "$1" && cat /out/layer.tar'
    changes_of = (DOCKERFILES / "base/changes-of").read_text()
    command = ["docker", "run", "--rm", "--volume", "/out", debian, "sh", "-c", script, changes_of, step]
    with tarfile.open(fileobj=BytesIO(subprocess.check_output(command))) as layer:
        entries = {entry.name: entry for entry in layer}
    folders = {"etc", "usr", "usr/bin", "usr/share", "usr/share/doc"}
    assert entries.keys() == {"usr/bin/new", "etc/.wh.issue", "usr/share/doc/.wh.bash", *folders}
    assert entries["usr/bin/new"].mode == 0o2755
    assert entries["usr/bin/new"].gid == 42


def test_lock_patches_one_package_and_drops_the_patch_with_the_old_base(real, new_folder, old_base, debian, engine):
    folder = new_folder(real.program, f"{REAL_MATRIX}\nbase: {old_base}")
    shutil.copy(real.workspace.lock_file, folder.path)
    patched = folder.run("lock", "-P", "xz-utils", "-P", "bash")
    assert "liblzma5 5.4.0-0 -> 5.4.1" in patched.stderr
    assert "bash stays at" in patched.stderr
    lock = read_lock(folder.workspace.lock_file)
    assert [pin.name for key, pins in lock.packages.items() if key.source == "debs" for pin in pins] == ["liblzma5"]
    assert folder.run("lock", "--locked").returncode == 0

    engine.api.tag(debian, *old_base.split(":"))
    moved = folder.run("lock", "-P", "base")
    assert "The patch of liblzma5 is dropped" in moved.stderr
    assert not read_lock(folder.workspace.lock_file).patches


@pytest.mark.slow
def test_from_an_advisory_to_a_patched_fleet(real, new_folder, old_base, new_registry, engine, files_of, monkeypatch):
    repository = new_registry(delete=True).repository
    monkeypatch.setenv("TFMATRIX_REPOSITORY", repository)
    matrix = f"{REAL_MATRIX}\nbase: {old_base}\napt: [make]\ngpus: [T4]\n"
    matrix += 'env: {TEAM: "it\'s $HOME \\\\ \\"x\\""}\nlabels: {team.owner: "a b $c"}'
    folder = new_folder(real.program, matrix)
    shutil.copy(real.workspace.lock_file, folder.path)

    def publish():
        done = folder.run("publish", "--allow-preflight", "--json")
        assert done.returncode == 0
        return json.loads(done.stdout)["published"][0]

    def flawed_images():
        found = json.loads(folder.run("list", "--package", "liblzma5<5.4.1", "--json").stdout)
        assert found["unknown"] == []
        return [image["digest"] for image in found["images"]]

    (old,) = folder.cells("build", exit_code=0)
    flawed = publish()
    assert flawed_images() == [flawed["digest"]]
    assert "liblzma5@5.4.0-0" in folder.run("export", "sbom", flawed["image"]).stdout
    old_layers = engine.api.inspect_image(old["image_id"])["RootFS"]["Layers"]

    assert folder.run("lock", "-P", "liblzma5").stdout == "Updated matrix.lock.\n"
    assert "stale" in folder.run("publish", "--allow-preflight").stderr
    (new,) = folder.cells("build", exit_code=0)
    assert not new["reused"]
    assert engine.api.inspect_image(new["image_id"])["RootFS"]["Layers"][: len(old_layers) - 1] == old_layers[:-1]
    assert new["size"] - old["size"] < 10_000_000
    patched = publish()
    assert "latest" in patched["tags"]
    assert flawed_images() == [flawed["digest"]]

    assert folder.run("retire", repository, flawed["digest"], "--reason", "CVE-2025-31115").returncode == 0
    assert flawed_images() == []
    assert folder.run("prune", repository, "--yes").returncode == 0
    pulled = json.loads(folder.run("pull", repository, "--gpu", "T4", "--json").stdout)
    assert pulled["digest"] == patched["digest"]
    assert check("docker", "run", "--rm", pulled["image"], "printenv", "TEAM") == 'it\'s $HOME \\ "x"\n'
    by_sdk = files_of(pulled["image"])
    assert not any("liblzma5/flawed" in line for line in by_sdk)
    check("docker", "rmi", pulled["image"])

    monkeypatch.delenv("TFMATRIX_REPOSITORY")
    other = new_folder(real.program, matrix)
    shutil.copy(folder.workspace.lock_file, other.path)
    (baked,) = other.cells("build", "--builder", "buildx", exit_code=0)
    assert not by_sdk ^ files_of(baked["image_id"])
    config = engine.api.inspect_image(baked["image_id"])["Config"]
    assert 'TEAM=it\'s $HOME \\ "x"' in config["Env"]
    assert config["Labels"]["team.owner"] == "a b $c"
    other.run("clean")
    folder.run("clean")
