"""Wheels from a package index on loopback."""

import pytest

from tfmatrix._core.errors import StepError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.progress import no_meter
from tfmatrix._core.versions import Version
from tfmatrix._lock.downloads import Downloads
from tfmatrix._lock.lock_file import Pin


@pytest.fixture
def index(private_index, write_wheel, tmp_path):
    """It has versions 1.0 and 2.0 of a package. `fetch` asks for 1.0 in a new run."""
    name = tmp_path.name.replace("_", "")
    files = [private_index.folder / f"{name}/{name}-{version}-py3-none-any.whl" for version in ("2.0", "1.0")]
    hashes = {file: write_wheel(file, {"a.py": f"NAME = {file.name!r}\n"}) for file in files}

    def fetch(fragment="#sha256={}", pinned=hashes[files[1]]):
        links = (f'<a href="{file.name}{fragment.format(sha256)}">a</a>' for file, sha256 in hashes.items())
        files[0].with_name("index.html").write_text("".join(links))
        downloads = Downloads(HostSettings(None, {"PIP_INDEX_URL": private_index.url}))
        return downloads.wheel(
            Pin(name, "1.0", 1, (pinned,)), Version("3.11"), None, tmp_path.joinpath, tmp_path, no_meter
        )

    return fetch, files[1].read_bytes()


@pytest.mark.parametrize("fragment", ["#sha256={}", "#md5=00", ""])
def test_the_pinned_wheel_is_found_whether_or_not_the_index_gives_its_hash(index, fragment):
    fetch, content = index
    assert fetch(fragment).read_bytes() == content


def test_a_wheel_with_another_hash_is_never_given(index):
    fetch, _ = index
    assert fetch(pinned="0" * 64) is None
    with pytest.raises(StepError, match="Hash mismatch"):
        fetch("", pinned="0" * 64)


def test_a_wheel_that_was_damaged_in_the_cache_is_downloaded_again(index):
    fetch, content = index
    fetch().write_bytes(content[::-1])
    assert fetch().read_bytes() == content
