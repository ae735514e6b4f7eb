"""Let values such as 2.22 and `latest` reach the TensorFlow releases that are newer than the tables. Pure."""

import re
from collections.abc import Collection
from dataclasses import replace

from tfmatrix._compat.choose import LATEST
from tfmatrix._core.versions import Version
from tfmatrix._plan.axes import ALL, axis_patterns, axis_values, covers
from tfmatrix._plan.matrix import Axes, Matrix


def _is_exact(text: str) -> bool:
    return bool(re.fullmatch(r"v?\d+\.\d+\.\d+(\.post\d)?", text.lower()))


def can_follow(matrix: Matrix) -> bool:
    return not all(_is_exact(text) for axes in matrix.entries for text in axes.written)


def _values(text: str, releases: Collection[str]) -> list[Version]:
    """Return what a value stands for: the newest patch of each minor release that it covers."""
    versions = [Version(version) for version in axis_values("tensorflow", text)]
    if text.lower() in (ALL, LATEST):
        versions += map(Version, releases)
    elif not _is_exact(text):
        versions += [version for version in map(Version, releases) if covers(text, version)]
    if text.lower() == LATEST:
        return [max(versions)]
    return list({version.major_minor: version for version in sorted(versions)}.values())


def _with_values(axes: Axes, values: list[str]) -> Axes:
    if not axes.written:
        return axes
    return replace(axes, values={**axes.values, "tensorflow": tuple(dict.fromkeys(values))})


def following(matrix: Matrix, releases: Collection[str]) -> Matrix:
    """Return the matrix as if the tables had these releases too."""
    if not releases:
        return matrix
    every = {*matrix.followed, *releases}

    def entry(axes: Axes) -> Axes:
        return _with_values(axes, [version for text in axes.written for version in _values(text, every)])

    def pattern(axes: Axes) -> Axes:
        patterns: list[str] = []
        for text in axes.written:
            if text.lower() == LATEST:
                patterns += _values(text, every)
            else:
                patterns += axis_patterns("tensorflow", text)
        return _with_values(axes, patterns)

    return replace(
        matrix,
        axes=entry(matrix.axes),
        include=tuple(map(entry, matrix.include)),
        exclude=tuple(map(pattern, matrix.exclude)),
        rules=tuple((pattern(axes), customisation) for axes, customisation in matrix.rules),
        followed=frozenset(every),
    )
