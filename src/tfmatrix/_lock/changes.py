"""What a new list of pins takes over from the one before it, and how the two differ. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from tfmatrix._core.pins import Pin
from tfmatrix._lock.keys import LockKey, Request
from tfmatrix._lock.lock_file import Lock

BASE = "base"
"""`lock -P` takes this name for the base image."""


@dataclass(frozen=True)
class Upgrade:
    """The pins that may move although the matrix has not changed."""

    everything: bool = False
    packages: frozenset[str] = frozenset()
    lists: frozenset[LockKey] = frozenset()
    """To resolve again, keeping the versions that can stay."""
    patch_base: bool = False
    """True to patch every package of the base that has a newer version."""
    new_base: bool = False
    """True if the base has moved. Debian's packages were chosen to complete the old one."""

    def frees_all_of(self, request: Request) -> bool:
        return self.everything or (self.new_base and request.source == "debs")

    def frees(self, pin: Pin) -> bool:
        return self.everything or canonicalize_name(pin.name) in self.packages


def same_role(one: LockKey, other: LockKey) -> bool:
    """Return whether one list of pins takes the other's place when what is asked for changes."""
    return (one.source, one.owner) == (other.source, other.owner) and bool(one.owner or one.source in ("git", "debs"))


def _is_for_an_earlier_patch(old: LockKey, new: LockKey) -> bool:
    """Return whether the lists are for two patch releases of one TensorFlow, such as 2.22.0 and 2.22.1."""
    if not (old.owner and new.owner and old.source == new.source):
        return False
    was = old.owner.tensorflow
    same_minor = was.major_minor == new.owner.tensorflow.major_minor
    return same_minor and was < new.owner.tensorflow and replace(new.owner, tensorflow=was) == old.owner


def predecessor(request: Request, before: Lock) -> LockKey | None:
    if request.key in before.packages:
        return request.key
    others = [key for key in before.packages if same_role(key, request.key)]
    if request.source == "debs":
        others = [key for key in others if key.over == request.key.over and set(key.specs) & set(request.specs)]
    if not others:
        others = [key for key in before.packages if _is_for_an_earlier_patch(key, request.key)]
    return max(others, key=lambda key: sum(spec in key.specs for spec in request.specs), default=None)


def pins_to_keep(request: Request, before: Lock, upgrade: Upgrade) -> list[Pin]:
    """Return the earlier pins that should stay.

    None stays if `as-of` has changed. The packages beneath a team's packages are kept by their own list.
    """
    key = predecessor(request, before)
    if not key or key.as_of != request.resolve_options.as_of or upgrade.frees_all_of(request):
        return []
    if request.source == "debs" and not set(key.specs) <= set(request.specs):
        return []  # apt would install every pin that is kept, even one that is no longer asked for.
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


def other_changes(before: Lock, after: Lock) -> Iterator[str]:
    """Say what has changed in a lock file, other than the pins inside a list."""
    if before.schema != after.schema:
        yield f"The file was converted from format {before.schema} to format {after.schema}."
    if before.base_reference != after.base_reference:
        yield f"The base moved: {before.base_reference} -> {after.base_reference}"
    elif before.survey != after.survey:
        yield f"The contents of the base {after.base} have changed."
    if before.base != after.base and before.patches:
        yield f"The old base's patches are dropped: {', '.join(before.patches)}."

    old, new = ({key.owner for key in lock.packages if key.owner} for lock in (before, after))
    for owner in sorted(new - old, key=str):
        yield f"Added the pins of {owner}."
    for owner in sorted(old - new, key=str):
        yield f"Removed the pins of {owner}."
    for key in after.packages:
        if key not in before.packages and not key.owner and after.packages[key]:
            yield f"Added the {key.source} for {', '.join(key.specs)}"
    for key in before.packages:
        if key not in after.packages and not key.owner:
            yield f"Removed the {key.source} for {', '.join(key.specs)}"


def versions_of(lock: Lock, name: str) -> set[str]:
    return {pin.version for pins in lock.packages.values() for pin in pins if canonicalize_name(pin.name) == name}
