"""Layers made from wheels, read back by Python's own gzip and tarfile and by a real registry."""

import gzip
import hashlib
import io
import random
import socket
import tarfile
import threading
import tracemalloc
import zipfile
from contextlib import suppress
from dataclasses import replace

import pytest
import zstandard

from tfmatrix._core.errors import StepError
from tfmatrix._core.progress import no_meter
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.credentials import open_registry
from tfmatrix._oci.hollow_wheels import hollow, large_libraries
from tfmatrix._oci.image_config import ImageConfig
from tfmatrix._oci.layer_cache import LayerCache
from tfmatrix._oci.splice import only_members, with_members, write_layer
from tfmatrix._oci.uploads import Uploader

NOISE = random.Random(1).randbytes(4_000_000)
FILES = {
    "p/big.so": NOISE,
    "p/twin.so": NOISE,
    "p/odd.bin": NOISE[:200_001],
    "p/include/small.h": b"#define A 1\n",
    "p/include/empty.h": b"",
    f"p/{'long' * 40}/é.so": bytes(512 * 400),
    "p/code.py": b"x = 1\n" * 50_000,
}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "build").mkdir()
    return LayerCache(Workspace(tmp_path / "matrix.yaml"))


def wheel_of(cache, files=FILES):
    folder = cache.entry("wheels", "0" * 64)
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / "p-1-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return folder / "p-1-py3-none-any.whl"


def spliced(cache, wheel, edit=lambda member: member, beneath=()):
    with cache.scratch() as scratch:
        copy, members = hollow(wheel, scratch)
        zipfile.ZipFile(copy).extractall(scratch / "out")
        (scratch / "out/link").symlink_to("p/big.so")
        installed = io.BytesIO()
        with tarfile.open(fileobj=installed, mode="w") as tar:
            tar.add(scratch / "out", "out", filter=lambda entry: entry.replace(mtime=0))
        assert installed.tell() < 1_000_000
        parts = with_members(
            [installed.getvalue()], {marker: edit(one) for marker, one in members.items()}, dict(beneath)
        )
        return cache.add_layer(write_layer(parts, scratch / "own").hashed(), scratch / "own")


def test_a_spliced_layer_is_an_ordinary_gzip_of_the_wheels_files(cache):
    layer = spliced(cache, wheel_of(cache))
    packed = b"".join(layer.gzip.read())
    tar = gzip.decompress(packed)
    assert [f"sha256:{hashlib.sha256(data).hexdigest()}" for data in (packed, tar)] == [layer.digest, layer.diff_id]
    with tarfile.open(fileobj=io.BytesIO(tar)) as files:
        assert {entry.name: files.extractfile(entry).read() for entry in files if entry.isfile()} == FILES
        assert files.getmember("link").linkname == "p/big.so"
    assert sum(length for path, _, length in layer.pieces if path.suffix != ".whl") < 20_000
    assert zstandard.decompress(b"".join(cache.zstd(layer, no_meter).read())) == tar


def files_in(layer):
    with tarfile.open(fileobj=io.BytesIO(gzip.decompress(b"".join(layer.gzip.read())))) as files:
        return {one.name: (one.mode, one.mtime, files.extractfile(one).read()) for one in files if one.isfile()}


def libraries_of(wheel):
    return {name.lstrip("/"): file for name, file in large_libraries(wheel, "").items()}


def test_the_libraries_and_the_rest_are_two_layers_that_hold_each_file_once(cache, tmp_path):
    libraries = {"tensorflow/libtensorflow_cc.so.2": NOISE, "tensorflow_core/python/_a.so": NOISE[:200_000]}
    rest = {"tensorflow/small.so": b"a", "tensorflow/include/a.so": NOISE, "tensorflow/a.bin": NOISE, "p/a.so": NOISE}
    wheel = wheel_of(cache, libraries | rest)
    lower = files_in(write_layer(only_members(libraries_of(wheel), 0), tmp_path / "own").hashed())
    upper = files_in(spliced(cache, wheel, beneath=libraries_of(wheel)))
    assert (lower.keys(), upper.keys()) == (libraries.keys(), rest.keys())
    assert lower | upper == files_in(spliced(cache, wheel))


def test_a_library_is_placed_as_an_installer_would_place_it(cache):
    program = zipfile.ZipInfo("tensorflow_gpu-1.13.2.data/purelib/tensorflow/a.so")
    program.compress_type, program.external_attr = zipfile.ZIP_DEFLATED, 0o100550 << 16
    found = large_libraries(wheel_of(cache, {program: NOISE, "tensorflow/b.so": NOISE}), "site")
    assert {name: mode for name, (mode, _) in found.items()} == {
        "site/tensorflow/a.so": 0o755,
        "site/tensorflow/b.so": 0o644,
    }


def test_the_installers_result_decides_where_it_differs_from_the_layer_of_libraries(cache):
    wheel = wheel_of(cache, {"tensorflow/a.so": NOISE})
    ((name, (mode, member)),) = libraries_of(wheel).items()
    for other in ((0o755, member), (mode, replace(member, crc=0))):
        assert files_in(spliced(cache, wheel, beneath={name: other})).keys() == {name}
    with pytest.raises(StepError, match="did not make /elsewhere"):
        spliced(cache, wheel, beneath={"elsewhere": (mode, member)})


def test_only_a_large_files_time_has_a_fraction_of_a_second(cache):
    with tarfile.open(fileobj=io.BytesIO(b"".join(spliced(cache, wheel_of(cache)).tar()))) as files:
        assert {entry.name: entry.mtime for entry in files if entry.mtime} == {"p/big.so": 0.5, "p/twin.so": 0.5}


def test_memory_does_not_grow_with_a_wheel(cache):
    wheel = wheel_of(cache, {"p/noise.so": NOISE, "p/huge.so": bytes(150_000_000)})
    tracemalloc.start()
    layer = spliced(cache, wheel)
    assert sum(map(len, layer.tar())) > 150_000_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000_000


@pytest.mark.parametrize("name", ["../up", "/etc/passwd", "p/../../up", "p\\..\\..\\up"])
def test_a_file_that_would_leave_its_folder_is_refused(cache, name):
    with pytest.raises(StepError, match="would leave"):
        spliced(cache, wheel_of(cache, {name: b"x"}))


def test_a_damaged_wheel_is_refused_wherever_the_damage_is(cache):
    wheel, chance = wheel_of(cache, {"p/big.so": NOISE, "p/code.py": NOISE[:100_000]}), random.Random(2)
    whole = wheel.read_bytes()
    for at in (*chance.sample(range(100, 4_000_000), 5), 4_050_000, len(whole) - 20):
        wheel.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(StepError, match="damaged"):
            spliced(cache, wheel)


def test_a_member_that_lies_about_its_size_is_refused(cache):
    with pytest.raises(StepError, match="not of the size"):
        spliced(cache, wheel_of(cache), lambda member: replace(member, size=member.size + 2**32))


def test_a_layer_never_gives_more_bytes_than_were_announced_for_it(cache, tmp_path):
    parts = only_members(libraries_of(wheel_of(cache, {"tensorflow/a.so": NOISE})), 0)
    layer, given = write_layer(parts, tmp_path / "own"), []
    with pytest.raises(StepError, match="not of the size"):
        given.extend(replace(layer, tar_size=2_500_000).tar())
    assert 0 < sum(map(len, given)) <= 2_500_000


def test_an_entry_goes_when_the_last_folder_that_uses_it_lets_go(cache, tmp_path):
    layer, other = spliced(cache, wheel := wheel_of(cache)), LayerCache(Workspace(tmp_path / "other/matrix.yaml"))
    other.workspace.real_path.parent.mkdir(parents=True)
    assert other.layer(layer.diff_id) == layer
    cache.release()
    assert wheel.exists()
    other.workspace.real_path.parent.rmdir()
    cache.release()
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file() and path.name != "lock"]


def test_a_splice_is_kept_before_it_is_hashed_and_is_found_with_its_hashes_after(cache, tmp_path):
    wheel = wheel_of(cache, {"tensorflow/a.so": NOISE})

    def add(time, file):
        return cache.add_splice(write_layer(only_members(libraries_of(wheel), time), tmp_path / file), tmp_path / file)

    name = add(0, "one")
    layer = cache.note_hashes(name, cache.splice(name).hashed())
    assert files_in(layer) == {"tensorflow/a.so": (0o644, 0.5, NOISE)}
    assert add(0, "another") == name != add(1, "one")
    assert cache.splice(name) == layer == cache.layer(layer.diff_id)

    assert cache.used_by("image").layer(layer.diff_id)
    cache.release([cache.user])
    assert files_in(cache.layer(layer.diff_id)).keys() == {"tensorflow/a.so"}
    cache.discard([layer])
    assert (cache.splice(name), cache.layer(layer.diff_id), wheel.exists()) == (None, None, True)


def push(cache, layer, repository, zstd=False):
    config, sent = ImageConfig.of({}, [layer.diff_id], [{}]), []

    def meter(text, total):
        sent.append(text.split()[0])
        return no_meter(text, total)

    registry = open_registry(repository)
    return registry.whole_image(Uploader(registry, zstd, 4).push(config, [layer], "tag", cache, meter))[0], sent


def test_a_blob_is_sent_once_mounted_elsewhere_and_compressed_once(cache, new_registry):
    layer, server = spliced(cache, wheel_of(cache)), new_registry()
    first, sent = push(cache, layer, server.repository)
    assert (sent, push(cache, layer, server.repository)) == (["pushing"], (first, []))
    assert push(cache, layer, f"{server.host}/other/name")[0] == first
    assert (server.folder / "log").read_text().count('"PATCH ') == 1

    smaller, sent = push(cache, layer, server.repository, zstd=True)
    assert (smaller.parts[0], sent) == (first.parts[0], ["compressing", "pushing"])
    assert push(cache, layer, new_registry().repository, zstd=True) == (smaller, ["pushing"])
    assert b"vnd.docker" not in first.content + smaller.content


def test_an_upload_whose_connection_breaks_is_finished(cache, new_registry):
    layer, server, cuts = spliced(cache, wheel_of(cache)), new_registry(), [2_000_000]

    def pump(source, target):
        passed = 0
        with suppress(OSError):
            while data := source.recv(65536):
                if cuts and (passed := passed + len(data)) > cuts[0]:
                    cuts.clear()
                    break
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def serve():
        with suppress(OSError):
            while True:
                ends = proxy.accept()[0], socket.create_connection(("127.0.0.1", server.port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=pump, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        threading.Thread(target=serve, daemon=True).start()
        assert push(cache, layer, f"127.0.0.1:{proxy.getsockname()[1]}/team/tensorflow")[0]
    assert not cuts
