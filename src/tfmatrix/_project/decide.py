"""Choose the TensorFlow and the Python for a repository, and say why. Pure."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from tfmatrix._compat.packages import misfits, package_facts
from tfmatrix._compat.tables import OLDEST_PYTHON, TABLES, rows
from tfmatrix._core.versions import Version, numbers
from tfmatrix._project.needs import Needs, applies
from tfmatrix._project.scripts import Code

_NEW_OPTIMIZERS, _KERAS_3 = Version("2.11"), Version("2.16")
_PYTHON_SETTLES = timedelta(days=300)
"""A new Python is not chosen sooner, as most packages have no wheels for it yet."""


@dataclass(frozen=True)
class Decision:
    version: Version
    reason: str


def release_days() -> dict[Version, date]:
    return {Version(row["version"]): date.fromisoformat(row["released"]) for row in rows("tensorflow-wheels.tsv")}


def allows_python(specifiers: Iterable[str], python: Version) -> bool:
    """Images have one patch of each Python, so a specifier allows a minor release if it allows any of its patches."""
    for text in specifiers:
        try:
            allowed = SpecifierSet(re.sub(r"([<>]=?\s*[\d.]*\d)\.\*", r"\1", text))
        except InvalidSpecifier:
            continue
        if not any(allowed.contains(f"{python}.{patch}") for patch in range(30)):
            return False
    return True


def asked_of_tensorflow(lines: Iterable[str], python: Version) -> SpecifierSet:
    """A release candidate or a nightly stands for its release."""
    texts = (str(one.specifier) for one in map(Requirement, lines) if applies(one, python))
    return SpecifierSet(re.sub(r"\.?(rc|a|b|dev)\d+", "", ",".join(filter(None, texts))))


def _narrowed(versions: list[Version], keep: Callable[[Version], bool]) -> list[Version]:
    return [version for version in versions if keep(version)] or versions


def _pythons(tensorflow: Version) -> list[Version]:
    return [python for python in TABLES.tensorflows[tensorflow].pythons if python >= OLDEST_PYTHON]


def _nearest(line: str) -> Version:
    """To what a line asks for and no image has: the last patch of that minor, or the last of the major after it."""
    asked, known = (
        Version(max((one.version for one in Requirement(line).specifier), key=numbers)),
        TABLES.known["tensorflow"],
    )
    same_minor = [
        version for version in known if version.minor == Version(".".join(map(str, (*numbers(asked), 0)[:2])))
    ]
    return (same_minor or [version for version in known if version.major == max(asked.major, 1)] or known)[-1]


def _for_the_gpu(
    own: Decision, allowed: list[Version], declared: bool, code: Code, gpus: Callable[[Version], int]
) -> Decision:
    """The nearest of the allowed releases that can use the most GPUs, and runs the code as the project's own would."""

    def crosses(version: Version, boundary: str) -> bool:
        return (version >= boundary) != (own.version >= boundary)

    alike = [
        version
        for version in allowed
        if not crosses(version, "2.0")
        and not (code.uses_old_optimizers and own.version < _NEW_OPTIMIZERS <= version)
        and (declared or not crosses(version, _KERAS_3))
    ]
    if gpus(own.version) == (most := max(map(gpus, alike))):
        return own
    position = numbers(own.version)[1]
    nearest = min(
        (version for version in reversed(alike) if gpus(version) == most),
        key=lambda one: (crosses(one, _KERAS_3), crosses(one, _NEW_OPTIMIZERS), abs(numbers(one)[1] - position)),
    )
    return Decision(nearest, f"the project allows it, and it is the nearest to {own.version} that can use this GPU")


def choose_tensorflow(needs: Needs, day: date | None, code: Code, gpus: Callable[[Version], int]) -> Decision:
    """`gpus` counts those of the machine's GPUs that a release can use."""
    lines, released = [line for line in needs.tensorflow if Requirement(line).specifier], release_days()
    known = list(TABLES.known["tensorflow"])
    allowed = [v for v in known if any(v in asked_of_tensorflow(lines, python) for python in _pythons(v))]
    if not allowed and lines[1:]:  # a freeze can have both tensorflow and tensorflow-gpu, in different versions
        allowed = [v for v in known if v in asked_of_tensorflow(lines[-1:], _pythons(v)[-1])]
    asked = " and ".join(dict.fromkeys(line.partition(";")[0] for line in lines))
    if not allowed:
        return Decision(
            _nearest(lines[-1]), f"the project asks for {asked}, which no image has, and this is the nearest"
        )
    if len(allowed) == 1:
        return Decision(allowed[0], f"the project asks for {asked}")

    allowed = _narrowed(allowed, lambda version: version >= "1.14")  # 1.13 cannot be imported without a GPU
    reasons = [f"the project's {asked} allows"] if lines else []
    steps: Mapping[str, Callable[[Version], bool]] = {
        "has the TensorFlow 1 interface that the code uses": lambda v: v.major == 1 or not code.uses_version_1,
        "fits the project's other packages": lambda v: not any(misfits(v, [*needs.requirements, *needs.constraints])),
        "has a wheel for the project's Python": lambda v: any(allows_python(needs.pythons, p) for p in _pythons(v)),
    }
    for reason, keep in steps.items():
        reasons += [reason] if _narrowed(allowed, keep) != allowed else []
        allowed = _narrowed(allowed, keep)
    if out := [version for version in allowed if not day or released[version] <= day]:
        reasons += [f"was out by {day}"] if day else []
        own = Decision(out[-1], "it is the newest" + (f" that {', and that '.join(reasons)}" if reasons else ""))
    else:
        oldest = [v for v in allowed if (v.major == 1 if allowed[0].major == 1 else v.minor == allowed[0].minor)][-1]
        own = Decision(
            oldest, f"no image has a release from before {day} that suits the project, and this is the nearest"
        )
    return _for_the_gpu(own, allowed, bool(lines), code, gpus)


def choose_python(needs: Needs, tensorflow: Version, day: date, wheels: Callable[[Version], int]) -> Decision:
    """`wheels` counts the project's pinned packages that have a wheel for a Python."""
    every = _pythons(tensorflow)
    fitting = _narrowed(every, lambda python: tensorflow in asked_of_tensorflow(needs.tensorflow, python))
    allowed = _narrowed(fitting, lambda python: allows_python(needs.pythons, python))
    asked = " and ".join(dict.fromkeys(f"python{text}" for text in needs.pythons if text))
    if not allows_python(needs.pythons, allowed[0]):
        wanted = max(numbers(asked)[:2], (3, 0))
        nearest = min(every, key=lambda python: abs(numbers(python)[1] - wanted[1]))
        return Decision(nearest, f"the project asks for {asked}, but this is the nearest that an image of it can have")
    if len(allowed) == 1:
        return Decision(allowed[0], f"the project asks for {asked}" if asked else "this TensorFlow has no other")
    most = max(map(wheels, allowed))
    served = [python for python in allowed if wheels(python) == most]
    settled = [
        p for p in served if package_facts()["pythons"].get(p, date.max - _PYTHON_SETTLES) + _PYTHON_SETTLES <= day
    ]
    reason = (
        f"it is the newest that was in common use by {day}" if settled else "it is the oldest that this TensorFlow has"
    )
    return Decision(
        settled[-1] if settled else served[0],
        reason + (", of those with wheels of most of the pins" if served != allowed else ""),
    )


def end_of_its_time(tensorflow: Version) -> date:
    """For a project with no date: the day before the next minor release, or today."""
    released = release_days()
    later = [day for version, day in released.items() if version.minor > tensorflow.minor]
    return max(min(later) - timedelta(days=1), released[tensorflow]) if later else date.today()
