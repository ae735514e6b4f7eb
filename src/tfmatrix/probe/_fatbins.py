"""Read which GPUs a library has kernels for. The tables are made with this too, so an image can be compared with them.

A fatbin holds one module of kernels once per target. A target is named as nvcc names it: `sm_80` is machine code, and
`compute_90a@8.5` is PTX for sm_90a in version 8.5 of the PTX language. A driver compiles PTX when it is first used.
"""

import re
import struct
from collections import Counter
from typing import IO, Iterable, Iterator, List, Optional, Tuple

from ._checks import CheckFailedError
from ._numbers import version_numbers

_MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
"""Its kind, the sizes of its header and payload, its PTX version (minor, major), its architecture and its flags."""
_PTX = 1
_MACHINE_CODE = 2
_LZ4 = 0x2000
_ONE_ARCHITECTURE = 0x100000
_BLOCK = 1 << 18
_PTX_START = 600
_RARE = 0.02

TENSORFLOW_LIBRARIES = r"(libtensorflow_(framework|cc)\.so(\.\d)?|_pywrap_tensorflow_internal\.so)"

Targets = Tuple[str, ...]


class _Stream:
    """A reader that only goes forward, in constant memory, so that a member of an archive need not be unpacked."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._data = b""
        self._at = 0

    @property
    def position(self) -> int:
        return self._file.tell() - len(self._data) + self._at

    def _refill(self, keep: int) -> bool:
        more = self._file.read(_BLOCK)
        self._data = self._data[len(self._data) - keep :] + more
        self._at = 0
        return bool(more)

    def skip_past(self, mark: bytes) -> bool:
        while self._data.find(mark, self._at) < 0:
            if not self._refill(min(len(mark) - 1, len(self._data) - self._at)):
                return False
        self._at = self._data.find(mark, self._at) + len(mark)
        return True

    def peek(self, size: int) -> bytes:
        while len(self._data) - self._at < size and self._refill(len(self._data) - self._at):
            pass
        return self._data[self._at : self._at + size]

    def skip(self, size: int) -> None:
        while size > len(self._data) - self._at:
            size -= len(self._data) - self._at
            if not self._refill(0):
                return
        self._at += size


def _lz4_start(data: bytes) -> bytes:
    """Decompress the start of an LZ4 block. The standard library has no LZ4, and the probe has nothing else."""
    source = iter(data)
    text = bytearray()

    def length(start: int) -> int:
        total = start
        more = start == 15
        while more:
            byte = next(source, 0)
            total = total + byte
            more = byte == 255
        return total

    for token in source:
        text.extend(byte for _, byte in zip(range(length(token >> 4)), source))
        distance = next(source, 0) | next(source, 0) << 8
        if not 0 < distance <= len(text):
            break
        for _ in range(length(token & 15) + 4):
            text.append(text[-distance])
    return bytes(text)


def _fatbins(stream: _Stream) -> Iterator[int]:
    """Yield the size of each fatbin, while the stream stands at its first entry."""
    while stream.skip_past(_MAGIC):
        size = int.from_bytes(stream.peek(8), "little")
        stream.skip(8)
        yield size


def _entries(stream: _Stream, left: int) -> Iterator[str]:
    while left > 0 and len(stream.peek(_ENTRY.size)) == _ENTRY.size:
        kind, header, payload, minor, major, architecture, flags = _ENTRY.unpack(stream.peek(_ENTRY.size))
        if not (_ENTRY.size <= header < _BLOCK and header + payload <= left):
            return  # the magic number was only data
        suffix = "a" if flags & _ONE_ARCHITECTURE else ""
        if kind == _MACHINE_CODE:
            yield f"sm_{architecture}{suffix}"
        elif kind == _PTX:  # TensorFlow's own generator sets no flag: only the text says sm_90a
            start = stream.peek(header + _PTX_START)[header:]
            named = re.search(rb"\.target sm_\d+(a?)", _lz4_start(start) if flags & _LZ4 else start)
            yield f"compute_{architecture}{named.group(1).decode() if named else suffix}@{major}.{minor}"
        stream.skip(header + payload)
        left -= header + payload


def ptx_for_one_architecture(library: IO[bytes]) -> Iterator[int]:
    """Yield where each PTX starts that only one kind of GPU may load, such as that for sm_90a."""
    stream = _Stream(library)
    for size in _fatbins(stream):
        for target in _entries(stream, size):
            if re.match(r"compute_\d+a@", target):
                yield stream.position + _ENTRY.unpack(stream.peek(_ENTRY.size))[1]


def in_order(targets: Iterable[str]) -> Targets:
    return tuple(
        sorted(set(targets), key=lambda target: (not target.startswith("sm_"), version_numbers(target), target))
    )


def count_fatbins(library: IO[bytes]) -> "Counter[Targets]":
    """Return how many of its fatbins have each set of targets."""
    stream = _Stream(library)
    counts: Counter[Targets] = Counter()
    for size in _fatbins(stream):
        counts[in_order(_entries(stream, size))] += 1
    del counts[()]
    return counts


def best_target(targets: Iterable[str], capability: str) -> Optional[str]:
    """Return what the driver would load on this GPU: machine code if it can, else the newest PTX that suits it."""
    gpu = int(capability.replace(".", ""))
    usable = []
    for target in targets:
        built_for = version_numbers(target)[0]
        machine_code = target.startswith("sm_")
        if target.partition("@")[0].endswith("a"):  # for that one architecture
            fits = built_for == gpu
        else:  # machine code runs on later minors of its own major, and PTX on everything later
            fits = built_for <= gpu and (not machine_code or built_for // 10 == gpu // 10)
        if fits:
            usable.append((machine_code, built_for, target))
    return max(usable)[2] if usable else None


def tensorflow_kernels(counts: "Counter[Targets]") -> str:
    """Return the sets of targets that a GPU must find code in, with semicolons between them.

    Left out are rare sets, and those with PTX alone beside others that have machine code. Ordinary operations use
    neither: releases that have them run on GPUs which they do not cover.
    """
    common = [targets for targets, count in counts.most_common() if count >= _RARE * sum(counts.values())]
    compiled = [targets for targets in common if targets[0].startswith("sm_")]
    return ";".join(" ".join(targets) for targets in compiled or common)


def library_kernels(counts: "Counter[Targets]") -> str:
    """Return one set of all a library's targets.

    NVIDIA's libraries choose among kernels by GPU, so only some need its code.
    """
    every = in_order(target for targets in counts for target in targets)
    portable = [target for target in every if re.fullmatch(r"compute_\d+@.*", target)]
    return " ".join([target for target in every if target.startswith("sm_")] + portable[-1:])


def loaded_targets(kernels: str, capability: str) -> List[Optional[str]]:
    """Return what this GPU would load from each set of targets."""
    return [best_target(targets.split(), capability) for targets in kernels.split(";")]


def require_code_for(name: str, kernels: str, capability: str) -> None:
    if all(loaded_targets(kernels, capability)):
        return
    code = "gpu-too-old" if int(capability.replace(".", "")) < version_numbers(kernels)[0] else "gpu-too-new"
    raise CheckFailedError(code, f"{name} has no code that capability {capability} can run; it has {kernels}")


def ptx_version(targets: Iterable[Optional[str]]) -> str:
    """Return the newest version of PTX among them, which the driver must be able to read; empty if none is PTX."""
    return max((target.partition("@")[2] for target in targets if target), key=version_numbers, default="")
