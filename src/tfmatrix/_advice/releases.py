"""The TensorFlow releases that a version can mean, from 1.4 to past the tables."""

from dataclasses import dataclass, replace
from functools import cache

from packaging.version import Version as PackageVersion

from tfmatrix._compat.tables import TABLES, Row, release_from, rows
from tfmatrix._core.cells import TensorFlow
from tfmatrix._core.verdicts import Reason, Verdict
from tfmatrix._core.versions import Version

_FIRST_ADVISED = "1.13"
"""Older releases run only on Pythons and CUDAs that are hard to get, so they are judged only when they are named."""

_LAST_NIGHTLY_LIKE_PREVIOUS = {"2.5": 20210106}
"""The last nightly known to have the libraries of the release before (tensorflow/tensorflow#43947)."""


@dataclass(frozen=True)
class Meaning:
    choices: tuple[TensorFlow, ...]
    """Any of them will do, best first. Empty if nothing is known."""
    doubts: tuple[Reason, ...] = ()


@cache
def tested_builds() -> dict[str, Row]:
    return {row["minor"]: row for row in rows("tested.tsv")}


@cache
def newest_patches() -> dict[Version, TensorFlow]:
    """Return the newest patch of each minor release, oldest first."""
    releases = {}
    for name, row in tested_builds().items():
        if row["pythons"]:
            facts = {
                "pythons": row["pythons"],
                "distribution": "tensorflow-gpu",
                "cuda": row["cuda"],
                "cudnn": row["compiled_cudnn"] or row["cudnn"],
                "kernels": row["kernels"],
                "sonames": ",".join(TABLES.cudas[row["cuda"]].sonames),
                "collectives": "",
            }
            releases[Version(name)] = release_from(name, facts, "official")
    return releases | {release.version.major_minor: release for release in TABLES.tensorflows.values()}


def _doubt(message: str) -> tuple[Reason, ...]:
    return (Reason(Verdict.UNKNOWN, "not-known", message),)


def _nightly(version: PackageVersion, name: Version) -> Meaning:
    """Find what a nightly build may be. It is built like the release before it, and later like its own release."""
    names = list(newest_patches())
    own = newest_patches()[name]
    before = newest_patches()[names[max(names.index(name) - 1, 0)]]
    if 0 < (version.dev or 0) <= _LAST_NIGHTLY_LIKE_PREVIOUS.get(name, 0):
        return Meaning((replace(before, version=Version(version)),))
    either = tuple(replace(release, version=Version(version)) for release in (own, before))
    if (own.cuda, own.cudnn, own.kernels) == (before.cuda, before.cudnn, before.kernels):
        return Meaning(either[:1])
    return Meaning(either, _doubt(f"A nightly of {name} may be built like it or like {before.version.major_minor}."))


def releases_meant(version: PackageVersion | None) -> Meaning:
    """Find the releases that a version stands for. No version, or a major alone, stands for all that can be advised."""
    if version is None or len(version.release) == 1:
        read = [release for release in reversed(newest_patches().values()) if release.version >= _FIRST_ADVISED]
        choices = tuple(r for r in read if version is None or r.version.major == version.major)
        return Meaning(choices, () if choices else _doubt(f"tfmatrix knows no TensorFlow {version}."))
    name = Version(f"{version.major}.{version.minor}")
    if version.post:
        exact = version.public
    else:
        exact = version.base_version
    if name not in newest_patches():
        first, *_, last = newest_patches()
        return Meaning((), _doubt(f"tfmatrix knows TensorFlow {first} to {last}, and not {name}."))
    if version.is_devrelease:
        return _nightly(version, name)
    release = newest_patches()[name]
    if len(version.release) == 2 or release.source == "official":
        patches = [patch for patch in reversed([*TABLES.tensorflows.values()]) if patch.version.major_minor == name]
        return Meaning(tuple(patches) or (release,))
    if exact in TABLES.tensorflows:
        return Meaning((TABLES.tensorflows[exact],))
    if version.is_prerelease:
        return Meaning((release,))
    if Version(exact) > release.version:  # It may have come out after this tfmatrix.
        doubt = f"TensorFlow {exact} is newer than tfmatrix's tables. It is assumed to be built like {release.version}."
        return Meaning((replace(release, version=Version(exact)),), _doubt(doubt))
    return Meaning((release,), _doubt(f"tfmatrix knows no TensorFlow {exact}; it is judged as {name}."))
