"""A folder or a cache that was purged, edited or added to is noticed, and mended before anything runs in it."""

import re
import shutil
from pathlib import Path

import pytest

pytestmark = [pytest.mark.network, pytest.mark.xdist_group("folders")]

SITE = "lib/python3.10/site-packages"
RUN = ("tfmatrix", "run", "--no-docker", "python", "-c")


@pytest.fixture(scope="module")
def warm(user, first):
    """A project whose next `run` would start at once, and its folder."""
    project = user.project("damaged", "pip: [toolz==0.12.0]\n", like=first[0])
    folder = Path(user.run(project, *RUN, "import sys; print(sys.prefix)").stdout.strip())
    return project, folder


def test_a_file_that_a_program_keeps_in_the_folder_is_no_damage(user, warm):
    project, folder = warm
    user.run("/", folder / "bin/python", "-c", "import toolz")  # this writes bytecode
    (folder / SITE / "toolz/downloaded.bin").write_text("data")
    done = user.run(project, *RUN, "import toolz")
    assert "cpu-passed" not in done.stderr
    assert (folder / SITE / "toolz/downloaded.bin").exists()


@pytest.mark.slow
def test_a_deleted_file_comes_back_though_every_cache_was_purged_too(user, warm):
    project, folder = warm
    store = folder.parents[1] / ".store"
    imports = "import colorsys, six, toolz.itertoolz"
    user.run(project, *RUN, imports)  # it is known to be quick now, and so gets only the quick check
    purged = [
        *folder.glob(f"{SITE}/toolz/itertoolz.py"),
        *store.glob("parts/*/lib/*/site-packages/six.py"),
        *store.glob("uv/archive*/*/six.py"),
        *store.glob("uv/archive*/*/toolz/itertoolz.py"),
        *store.glob("conda/python-3.10*/lib/python3.10/colorsys.py"),
    ]
    assert len(purged) == 5
    for path in purged:
        path.unlink()
    done = user.run(project, *RUN, imports)
    assert "toolz/itertoolz.py is missing. It is made again." in done.stderr


def test_a_patch_is_taken_out_and_kept(user, warm):
    project, folder = warm
    with (folder / SITE / "six.py").open("a") as patched:
        patched.write("PATCHED = True\n")
    done = user.run(project, *RUN, "import six; print(hasattr(six, 'PATCHED'))")
    assert done.stdout == "False\n"
    backup = re.search(r"are kept in (\S+)\. ", done.stderr)[1]
    assert Path(backup, SITE, "six.py").read_text().endswith("PATCHED = True\n")


def test_what_pip_installs_is_taken_out(user, warm, write_wheel, tmp_path):
    project, folder = warm
    write_wheel(wheel := tmp_path / "stray-1.0-py3-none-any.whl", {"stray.py": ""})
    user.run("/", folder / "bin/pip", "install", "--no-index", wheel)
    done = user.run(project, "tfmatrix", "env")
    assert "use `tfmatrix add`" in done.stderr
    assert not (folder / SITE / "stray.py").exists()


def test_a_write_to_a_large_library_reaches_no_other_project(user, warm, first):
    library = f"{SITE}/tensorflow/libtensorflow_framework.so.2"
    size = Path(first[1]["path"], library).stat().st_size
    user.start("/", "cp", "/etc/passwd", warm[1] / library).communicate()  # only root succeeds
    assert Path(first[1]["path"], library).stat().st_size == size
    assert {path.stat().st_size for path in warm[1].parents[1].glob(".store/**/libtensorflow_framework.so.2")} == {size}
    shutil.rmtree(warm[1].parent)
