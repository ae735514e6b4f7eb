"""What a new list of pins takes over from the one before it, and how the two differ. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from tfmatrix._core.pins import Pin
from tfmatrix._lock.keys import LockKey, Request
from tfmatrix._lock.lock_file import Lock


@dataclass(frozen=True)
class Upgrade:
    """The pins that may move although the matrix has not changed."""

    everything: bool = False
    packages: frozenset[str] = frozenset()
    lists: frozenset[LockKey] = frozenset()
    """To resolve again, keeping the versions that can stay."""

    def frees(self, pin: Pin) -> bool:
        return self.everything or canonicalize_name(pin.name) in self.packages


def same_role(one: LockKey, other: LockKey) -> bool:
    """Return whether one list of pins takes the other's place when what is asked for changes."""
    return (one.source, one.owner) == (other.source, other.owner) and bool(one.owner or one.source in ("git", "debs"))


def predecessor(request: Request, before: Lock) -> LockKey | None:
    if request.key in before.packages:
        return request.key
    others = (key for key in before.packages if same_role(key, request.key))
    return max(others, key=lambda key: sum(spec in key.specs for spec in request.specs), default=None)


def pins_to_keep(request: Request, before: Lock, upgrade: Upgrade) -> list[Pin]:
    """Return the earlier pins that should stay.

    None stays if `as-of` has changed. The packages beneath a team's packages are kept by their own list.
    """
    key = predecessor(request, before)
    if not key or key.as_of != request.resolve_options.as_of:
        return []
    if request.over:
        beneath = before.packages.get(request.over.key, ())
    else:
        beneath = ()
    pins = before.packages[key]
    if request.source == "git":  # a line that has changed names another commit
        pins = tuple(pin for line, pin in zip(key.specs, pins, strict=False) if line in request.specs)
    return [pin for pin in pins if not upgrade.frees(pin) and pin not in beneath]


def differences(old: Sequence[Pin], new: Sequence[Pin]) -> Iterator[str]:
    before, after = (
        {pin.name: " ".join(filter(None, [pin.version, pin.build[:20]])) for pin in pins} for pins in (old, new)
    )
    for name in sorted(before.keys() | after.keys()):
        if name not in before or name not in after:
            yield f"added {name} {after[name]}" if name in after else f"removed {name} {before[name]}"
        elif before[name] != after[name]:
            yield f"{name} {before[name]} -> {after[name]}"
