"""Find a published image by the name that a user gives."""

import re

from tfmatrix._core.errors import InputError
from tfmatrix._engine.credentials import open_registry
from tfmatrix._oci.registry import Registry
from tfmatrix._plan.matrix_schema import repository_name

_REFERENCE = re.compile(r"([^@]+?)(?::(\w[\w.-]{0,127}))?(?:@(sha256:[0-9a-f]{64}))?", re.ASCII)


def find_image(reference: str) -> tuple[Registry, str]:
    """Return the repository and the digest of REPOSITORY:TAG or REPOSITORY@DIGEST."""
    parts = _REFERENCE.fullmatch(reference)
    if not parts:
        raise InputError(f"{reference[:200]!r} is neither REPOSITORY:TAG nor REPOSITORY@DIGEST with the whole digest.")
    registry = open_registry(repository_name(parts[1]))
    digest = registry.digest_of(parts[3] or parts[2] or "latest")
    if not digest:
        raise InputError(f"There is no image {reference}. `tfmatrix list {registry.repository}` shows the images.")
    return registry, digest
