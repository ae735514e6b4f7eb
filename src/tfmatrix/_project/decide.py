"""Weigh the evidence for a repository's TensorFlow and Python, and say what decided. Pure.

What the project declares, directly or through a library that it pins, comes first. Then come its README and notebooks,
then its code, and last its date. Each clue narrows what the earlier ones left, or else is passed over.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cache, partial
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from tfmatrix._compat.bridged_cells import KERAS_3
from tfmatrix._compat.packages import declared_by, fits_tensorflow, misfits, name_of, package_facts
from tfmatrix._compat.tables import OLDEST_PYTHON, TABLES, needs_driver, rows
from tfmatrix._core.versions import Version, numbers
from tfmatrix._project.code_signs import sign_table
from tfmatrix._project.repository import Repository
from tfmatrix._project.requirements import applies, without_old_spellings
from tfmatrix._project.scripts import Code

_NEW_OPTIMIZERS = Version("2.11")
_OTHER_CANDIDATES = 3
_PYTHON_SETTLES = timedelta(days=300)
"""A new Python is not chosen sooner, as most packages have no wheels for it yet."""


@dataclass(frozen=True)
class Decision:
    version: Version
    reason: str
    others: tuple[Version, ...] = ()
    """The next candidates, best first, in case the resolver refutes this one."""


@dataclass(frozen=True)
class _Clue:
    reason: str
    """It completes "the newest that"."""
    fits: Callable[[Version], bool]
    binding: bool = True
    """This is False for a clue that is dropped for the sake of a GPU."""


def _weigh(versions: Sequence[Version], clues: Iterable[_Clue]) -> tuple[list[Version], list[str]]:
    """Return the versions that are left, and the reasons of the clues that ruled any out."""
    left = list(versions)
    reasons = list[str]()
    for clue in clues:
        if 0 < len(fitting := list(filter(clue.fits, left))) < len(left):
            left = fitting
            reasons += filter(None, [clue.reason])
    return left, list(dict.fromkeys(reasons))


def _nearest_minors(version: Version, versions: Iterable[Version]) -> tuple[Version, ...]:
    """Return the last patch of each of the nearest other minor releases. In a tie, the later comes first."""
    by_minor = {numbers(one)[1]: one for one in sorted(versions) if one.major_minor != version.major_minor}
    own = numbers(version)[1]
    nearest = sorted(by_minor, key=lambda minor: (abs(minor - own), -minor))
    return tuple(by_minor[minor] for minor in nearest[:_OTHER_CANDIDATES])


def release_days() -> dict[Version, date]:
    return {Version(row["version"]): date.fromisoformat(row["released"]) for row in rows("tensorflow-wheels.tsv")}


def allows_python(specifiers: Iterable[str], python: Version) -> bool:
    """Return whether the specifiers allow a Python.

    Images have one patch of each Python, so a specifier allows a minor release if it allows any of its patches.
    """
    for text in specifiers:
        try:
            allowed = SpecifierSet(without_old_spellings(text))
        except InvalidSpecifier:
            continue
        if not any(allowed.contains(f"{python}.{patch}") for patch in range(30)):
            return False
    return True


@cache
def _in_releases(specifiers: str) -> SpecifierSet:
    """Rewrite specifiers so that a release candidate or a nightly stands for its release."""
    rewritten = []
    for one in SpecifierSet(specifiers):
        preview = re.fullmatch(r"(?i)v?([\d.]*\d)[-_.]?(a|b|c|rc|pre|dev).*", one.version)
        if not preview:
            rewritten.append(str(one))
        elif one.operator != "!=":
            operator = ">=" if one.operator == ">" else one.operator
            rewritten.append(f"{operator}{preview[1]}")
    return SpecifierSet(",".join(rewritten))


def asked_of_tensorflow(lines: Iterable[str], python: Version) -> SpecifierSet:
    """Return the versions of TensorFlow that the lines allow."""
    return _in_releases(",".join(str(one.specifier) for one in map(Requirement, lines) if applies(one, python)))


def _is_asked_for(lines: Sequence[str], tensorflow: Version, python: Version) -> bool:
    """Return whether the lines allow this TensorFlow on this Python.

    On a Python for which every line's marker is false, the project has no TensorFlow at all.
    """
    any_applies = not lines or any(applies(Requirement(line), python) for line in lines)
    return any_applies and tensorflow in asked_of_tensorflow(lines, python)


def _pythons(tensorflow: Version) -> list[Version]:
    return [python for python in TABLES.tensorflows[tensorflow].pythons if python >= OLDEST_PYTHON]


def _allows(lines: Sequence[str], tensorflow: Version) -> bool:
    return any(_is_asked_for(lines, tensorflow, python) for python in _pythons(tensorflow))


def _nearest(line: str) -> Version:
    """Find the nearest release to one that no image has: the last patch of that minor, or of the next major."""
    asked = Version(max((one.version for one in Requirement(line).specifier), key=numbers))
    known = TABLES.known["tensorflow"]
    minor = Version(".".join(map(str, (*numbers(asked), 0)[:2])))
    same_minor = [version for version in known if version.major_minor == minor]
    return (same_minor or [version for version in known if version.major == max(asked.major, 1)] or known)[-1]


class GpuSupport(NamedTuple):
    """How well a release serves a machine. More GPUs rank higher, and then an official wheel does."""

    usable_gpus: int
    is_official: bool
    """False if its kernels must be retargeted for those GPUs."""


class WheelCount(NamedTuple):
    """How many of a project's pins have a wheel for a Python."""

    on_linux: int
    on_any_system: int
    """This breaks a tie. A wheel for another system shows that the package's source compiles for this Python."""


def _hinted(specifiers: Mapping[str, str], fits: Callable[[str, Version], bool], what: str) -> Iterator[_Clue]:
    """Yield clues from hints, of which any will do.

    A lower bound or a whole major release counts after an exact version.
    """
    exact = {text: file for text, file in specifiers.items() if re.match(r"==\d+\.\d|<2$", text)}
    says_version_1 = any(text[:3] in ("<2", "==1") for text in exact)
    says_version_2 = any(re.match(r"[=>]=2", text) for text in specifiers)
    groups = [specifiers]
    if not (says_version_1 and says_version_2):
        groups.append(exact)
    for some in filter(None, groups):
        files = " and ".join(list(dict.fromkeys(some.values()))[:2])
        if len(some) > 3:
            said = f"one of the versions of {what}"
        else:
            said = what + " or ".join(some)
        yield _Clue(
            f"fits {said} in {files}",
            partial(lambda texts, version: any(fits(text, version) for text in texts), some),
            binding=some is specifiers and not exact,
        )


def _clues_for_tensorflow(
    repository: Repository, libraries: Mapping[str, Sequence[str]], newest: Version
) -> Iterator[_Clue]:
    """Yield the clues to the project's TensorFlow. `newest` is the newest release as of the project's date."""
    needs = repository.declared
    hints = repository.hints
    code = repository.code
    own = [*needs.requirements, *needs.constraints]
    every = {*own, *(text for texts in libraries.values() for text in texts)}

    @cache
    def conflicts(version: Version) -> int:
        """Count the libraries that conflict with a release.

        A package that a later release no longer needs is no conflict.
        """
        judges = {text: version if name_of(text) in declared_by(version) else min(version, newest) for text in every}
        return sum(not fits_tensorflow(judge, text) for text, judge in judges.items())

    def has_fewest_conflicts(version: Version, major: int | None = None) -> bool:
        return conflicts(version) == min(
            conflicts(one) for one in TABLES.known["tensorflow"] if major in (None, one.major)
        )

    def has_python(specifiers: Iterable[str], version: Version) -> bool:
        return any(allows_python(specifiers, python) for python in _pythons(version))

    for library, texts in libraries.items():
        lines = [text for text in texts if name_of(text) in package_facts()["tensorflow"]]
        if lines:
            yield _Clue(f"{library} allows", partial(_allows, lines))
    yield _Clue("fits the project's other packages", lambda version: not any(misfits(version, every)))
    yield _Clue("has a wheel for the project's Python", partial(has_python, needs.pythons))
    # A stale pin of NumPy can be loosened, and code for the wrong major release cannot run. So that is left open here.
    yield _Clue("fits the project's pins", lambda version: has_fewest_conflicts(version, version.major))
    for specifiers in (hints.commented_tensorflow, hints.tensorflow):
        yield from _hinted(specifiers, lambda text, version: version in _in_releases(text), "tensorflow")
    for name, entry in sign_table().items():
        if "tensorflow" in entry and code.signs.holds(name):
            yield _Clue(entry["says"], SpecifierSet(entry["tensorflow"]).contains)
    yield _Clue("fits the packages that the code imports", lambda version: not any(misfits(version, code.packages)))
    yield _Clue("fits the project's pins", has_fewest_conflicts)
    for clue in _hinted(hints.pythons, lambda text, version: has_python([text], version), "python"):
        yield replace(clue, binding=False)


def runs_alike(one: Version, other: Version, code: Code) -> bool:
    """Return whether no change that would break this code lies between two releases."""
    changes = [Version("2.0"), KERAS_3]
    if code.uses_old_optimizers:
        changes.append(_NEW_OPTIMIZERS)
    return all((one >= change) == (other >= change) for change in changes)


def _for_the_gpu(
    own: Decision, allowed: list[Version], declared: bool, code: Code, gpus: Callable[[Version], GpuSupport]
) -> Decision:
    """Return the nearest of the allowed releases that can use the most GPUs, and runs the code as the project's own
    would.
    """

    def crosses(version: Version, boundary: str) -> bool:
        return (version >= boundary) != (own.version >= boundary)

    alike = [
        version
        for version in allowed
        if not crosses(version, "2.0")
        and not (code.uses_old_optimizers and own.version < _NEW_OPTIMIZERS <= version)
        and (declared or not crosses(version, KERAS_3))
    ]
    if not gpus(own.version).is_official:  # retargeting is better than another Keras
        alike = [version for version in alike if not crosses(version, KERAS_3)]
    most = max(map(gpus, alike))
    if gpus(own.version) == most:
        return own
    position = numbers(own.version)[1]
    nearest = min(
        (version for version in reversed(alike) if gpus(version) == most),
        key=lambda one: (crosses(one, KERAS_3), crosses(one, _NEW_OPTIMIZERS), abs(numbers(one)[1] - position)),
    )
    return Decision(nearest, f"the project allows it, and it is the nearest to {own.version} that can use this GPU")


def choose_tensorflow(
    repository: Repository,
    libraries: Callable[[], Mapping[str, Sequence[str]]],
    day: date | None,
    gpus: Callable[[Version], GpuSupport],
) -> Decision:
    """Choose the project's TensorFlow. `libraries` gives what each pinned package requires.

    `gpus` says how well a release serves the machine's GPUs.
    """
    every_line = repository.declared.tensorflow
    known = TABLES.known["tensorflow"]
    released = release_days()
    lines = [line for line in every_line if Requirement(line).specifier]
    allowed = [version for version in known if _allows(every_line, version)]
    if not allowed and lines[1:]:  # a freeze can have both tensorflow and tensorflow-gpu, in different versions
        allowed = [version for version in known if _allows(lines[-1:], version)]
    asked = " and ".join(dict.fromkeys(line.partition(";")[0] for line in lines))
    if not allowed:
        return Decision(
            _nearest(lines[-1]), f"the project asks for {asked}, which no image has, and this is the nearest"
        )
    if len(allowed) == 1:
        return Decision(allowed[0], f"the project asks for {asked}")

    importable = _Clue("", lambda version: not needs_driver(version))
    newest = max((one for one in known if not day or released[one] <= day), default=known[0])
    clues = [importable, *_clues_for_tensorflow(repository, libraries(), newest)]
    left, reasons = _weigh(allowed, clues)
    if lines:
        reasons.insert(0, f"the project's {asked} allows")
    out = [version for version in left if not day or released[version] <= day]
    if out:
        if day and (out != left or not reasons[1:]):
            reasons.append(f"was out by {day}")
        own = Decision(out[-1], "it is the newest" + (f" that {', and that '.join(reasons)}" if reasons else ""))
    else:
        oldest = [
            one for one in left if (one.major == 1 if left[0].major == 1 else one.major_minor == left[0].major_minor)
        ][-1]
        that = "".join(f", and that {reason}" for reason in reasons)
        own = Decision(
            oldest, f"no image has a suitable release from before {day}. This is the nearest that one has{that}"
        )
    movable = _weigh(allowed, (clue for clue in clues if clue.binding))[0]
    chosen = _for_the_gpu(own, sorted({*movable, own.version}), bool(lines), repository.code, gpus)
    alike = [one for one in movable if runs_alike(one, chosen.version, repository.code)]
    others = (one for one in _nearest_minors(chosen.version, alike) if gpus(one) >= gpus(chosen.version))
    return replace(chosen, others=tuple(others))


def choose_python(
    repository: Repository, tensorflow: Version, day: date, wheels: Callable[[Version], WheelCount]
) -> Decision:
    """Choose the project's Python.

    `wheels` counts the project's packages that have a wheel for a Python, in a version that it allows.
    """
    needs = repository.declared
    every = _pythons(tensorflow)
    asked = " and ".join(dict.fromkeys(f"python{text}" for text in needs.pythons if text))
    declared = [
        _Clue("", partial(_is_asked_for, needs.tensorflow, tensorflow)),
        _Clue("", partial(allows_python, needs.pythons)),
    ]
    allowed = _weigh(every, declared)[0]
    if not allows_python(needs.pythons, allowed[0]):
        wanted = max(numbers(asked)[:2], (3, 0))
        nearest = min(allowed, key=lambda python: abs(numbers(python)[1] - wanted[1]))
        return Decision(nearest, f"the project asks for {asked}, but this is the nearest that an image of it can have")
    if len(allowed) == 1:
        return Decision(allowed[0], f"the project asks for {asked}" if asked else "this TensorFlow has no other")
    most = max(map(wheels, allowed))
    hinted = _hinted(repository.hints.pythons, lambda text, python: allows_python([text], python), "python")
    left, reasons = _weigh(allowed, [_Clue("has wheels of most of the pins", lambda one: wheels(one) == most), *hinted])
    first_days = package_facts()["pythons"]
    settled = [one for one in left if one in first_days and first_days[one] + _PYTHON_SETTLES <= day]
    if settled and left[1:]:
        reasons.append(f"was in common use by {day}")
    reason = (
        f"it is the {'newest' if settled else 'oldest'} that {', and that '.join(reasons or ['this TensorFlow has'])}"
    )
    chosen = settled[-1] if settled else left[0]
    return Decision(chosen, reason, _nearest_minors(chosen, allowed))


def end_of_its_time(tensorflow: Version) -> date:
    """Choose a date for a project that has none: the day before the next minor release, or today."""
    released = release_days()
    later = [day for version, day in released.items() if version.major_minor > tensorflow.major_minor]
    if later:
        return max(min(later) - timedelta(days=1), released[tensorflow])
    return date.today()
