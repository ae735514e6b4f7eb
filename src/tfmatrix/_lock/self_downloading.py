"""Find the packages that download their real files as they are built. A hash of such a package fixes nothing."""

import re
from collections.abc import Sequence

from tfmatrix._core.pins import Pin
from tfmatrix._lock.source_archives import build_files
from tfmatrix._lock.wheels import Resolver

_LARGEST_STUB = 100_000
_SIGNS = re.compile(rb"(wheel|nvidia)[_-]stub|NVIDIA_PIP_INDEX_URL")
"""NVIDIA's build back end that fetches a wheel, under its two names, and the setup.py that came before it."""


def self_downloading(pins: Sequence[Pin], resolver: Resolver) -> list[str]:
    small = [pin for pin in pins if pin.size < _LARGEST_STUB and pin.name in resolver.without_wheels]
    return [pin.name for pin in small if _SIGNS.search(build_files(resolver.host, pin.name, pin.version))]
