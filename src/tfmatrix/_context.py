"""A build context: the files that a Dockerfile copies, with the Dockerfile."""

from pathlib import Path
from typing import Self

Context = dict[str, bytes]
"""File contents by relative path."""

CA_FILE = "host/ca.crt"
"""Empty as rendered; the host's bundle is put in its place when the context is written or sent."""


class OnDisk(bytes):
    """Stands for a file that is too large to carry around. Its bytes are the file's hash."""

    path: Path

    @classmethod
    def of(cls, path: Path, sha256: str) -> Self:
        stand_in = cls(sha256.encode())
        stand_in.path = path
        return stand_in


def file_mode(content: bytes) -> int:
    """By content, so that a context is the same whatever file system it came from."""
    return 0o755 if content.startswith((b"#!", b"\x7fELF")) else 0o644
