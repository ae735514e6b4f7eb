"""What a value written on an axis stands for."""

import re
from collections.abc import Collection, Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from tfmatrix._compat.choose import AUTO, LATEST, choose
from tfmatrix._compat.tables import TABLES, Cuda, Cudnn, release_of
from tfmatrix._core.cells import AXES, FLAVOURS, NAMES, Cell
from tfmatrix._core.machines import Gpu
from tfmatrix._core.versions import Version, numbers

ALL = "all"

_MINORS_AHEAD = 6


def _nearest(axis: str, text: Version) -> str:
    values = TABLES.known[axis]
    later = next((index for index, value in enumerate(values) if value > text), len(values))
    return ", ".join(values[max(later - 2, 0) : later + 2])


def _patch_release(axis: str, text: Version) -> list[Version]:
    """Read a patch release of Python, CUDA or cuDNN.

    Images name these axes by minor release, so a patch can be asked for only if it is the one they get.
    """
    if axis == "python":
        raise ValueError(f"give Python as a minor release, {text.major_minor}; the lock file holds its patch.")
    builds: Sequence[Cuda | Cudnn]
    if axis == "cudnn":
        builds = TABLES.cudnns
    else:
        builds = tuple(TABLES.cudas.values())
    shipped = sorted({build.release for build in builds if build.version == text.major_minor and build.release})
    if not shipped or all(f"{release}.".startswith(f"{text}.") for release in shipped):
        return [text.major_minor]
    raise ValueError(
        f"images of {NAMES[axis]} {text.major_minor} hold {' or '.join(shipped)}; write {text.major_minor}."
    )


def _is_upcoming_release(text: str) -> bool:
    """Return whether this is a TensorFlow soon after the newest in the tables. One far beyond it is a typing error."""
    asked = numbers(text)
    (major, newest_minor, *_) = (newest := numbers(TABLES.known["tensorflow"][-1]))
    soon = asked < (major, newest_minor + _MINORS_AHEAD + 1) or (major + 1,) < asked < (major + 1, _MINORS_AHEAD)
    if "post" in text or len(asked) not in (2, 3):
        return False
    patches = [numbers(known) for known in TABLES.known["tensorflow"] if numbers(known)[:2] == asked[:2]]
    if patches and asked >= (2, 16):  # the wheel of a new patch can be read from this release on
        return max(patches) < asked < (*asked[:2], max(patches)[2] + _MINORS_AHEAD)
    return asked > newest and soon


def covers(text: str, version: Version) -> bool:
    """Return whether a version or a range takes `version`.

    A minor stands for all its patches: "<=2.19" takes 2.19.1.
    """
    text = text.strip().lower().removeprefix("v")
    if text == version or re.fullmatch(r"[\d.]+post\d", text):
        return text == version
    specifiers = SpecifierSet(text if text.startswith(tuple("<>=!~")) else f"=={re.sub(r'[.][x*]$', '', text)}.*")
    return all(
        s.contains(version.major_minor if re.fullmatch(r"\d+\.\d+", s.version) and s.operator != "~=" else version)
        for s in specifiers
    )


def _matching(axis: str, text: str) -> list[Version]:
    """Return every known version that `text` covers.

    Raise ValueError, with a message for the user, if there is none.
    """
    text = text.lower().removeprefix("v")
    known = TABLES.known[axis]
    if text == ALL:
        return list(known)
    if text == LATEST:
        return [known[-1]]
    if text.startswith(tuple("<>=!~")):
        try:
            found = [version for version in known if covers(text, version)]
        except InvalidSpecifier:
            raise ValueError(f'{text!r} is not a range; write it like ">=2.16,<2.20".') from None
        if not found:
            raise ValueError(f"no {NAMES[axis]} matches {text}; tfmatrix knows {known[0]} to {known[-1]}.")
        return found
    text = Version(re.sub(r"\.[x*]$", "", text))
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){0,3}(\.post[0-9])?", text):
        hint = ""
        if re.search("[, ]", text):
            hint = " Put several in brackets: [a, b]."
        raise ValueError(f"{text[:80]!r} is not a {NAMES[axis]} version, a range, all or latest.{hint}")
    if text in known:
        return [text]
    found = [version for version in known if version.startswith(f"{text}.")]
    if found:
        return found
    if axis == "tensorflow" and _is_upcoming_release(text):
        return [text if text.count(".") > 1 else Version(f"{text}.0")]
    if axis != "tensorflow" and text.major_minor in known:
        return _patch_release(axis, text)
    raise ValueError(f"tfmatrix knows no {NAMES[axis]} {text}; the nearest are {_nearest(axis, text)}.")


def flavours(text: str) -> list[str]:
    """Read a value of `flavour`. `all` means every flavour that holds TensorFlow."""
    if text.lower() not in (*FLAVOURS, ALL):
        raise ValueError(f"{text[:80]!r} is not a flavour; they are {', '.join(FLAVOURS)}.")
    if text.lower() == ALL:
        return [name for name in FLAVOURS if name != "builder"]
    return [text.lower()]


def axis_values(axis: str, text: str) -> Sequence[str]:
    """Return the values that `text` puts on an axis: versions, or a word that is settled cell by cell."""
    word = text.lower()
    if axis != "tensorflow" and (word in (AUTO, LATEST) or (axis, word) == ("python", ALL)):
        return [word]
    found = _matching(axis, text)
    if axis == "tensorflow":
        return list({version.major_minor: version for version in found}.values())
    packaged = [version for version in found if version in TABLES.obtainable[axis]]
    return packaged or found


def axis_patterns(axis: str, text: str) -> Sequence[str]:
    """Return what `text` matches in `exclude` or a rule: exact versions, a range, or a word that is settled cell by
    cell.
    """
    word = text.lower()
    if word == ALL or (axis != "tensorflow" and word in (AUTO, LATEST)):
        return [word]
    found = _matching(axis, text)
    if word == LATEST or word.removeprefix("v") in TABLES.known[axis]:
        return found
    return [*found, word]


def axis_matches(cell: Cell, axis: str, patterns: Collection[str], gpus: tuple[Gpu, ...]) -> bool:
    """Return whether a cell matches the patterns on one axis.

    `latest` and `auto` match the version that they would give this cell on that axis.
    """
    value = getattr(cell, axis)
    if value in patterns or ALL in patterns:
        return True
    if AUTO in patterns and cell.is_widened and axis in ("cuda", "cudnn"):
        return True
    others = {other: getattr(cell, other) for other in AXES[1:]}
    settled = (choose(release_of(cell), gpus, **others | {axis: word}) for word in (AUTO, LATEST) if word in patterns)
    # The patterns list every version in the tables that they cover. A newer release or a user's wheel is not there.
    if axis == "tensorflow" and value not in TABLES.known[axis]:
        ranges = patterns
    else:
        ranges = ()
    return any(getattr(other, axis) == value for other in settled) or any(covers(text, value) for text in ranges)
