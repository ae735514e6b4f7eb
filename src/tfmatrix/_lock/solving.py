"""Choose versions with uv: under constraints, keeping those already chosen, and as they stood on a day."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.version import Version as PackageVersion

from tfmatrix._compat.packages import name_of
from tfmatrix._core.errors import StepError
from tfmatrix._core.pins import Pin
from tfmatrix._core.progress import Note
from tfmatrix._core.versions import Version
from tfmatrix._install import uv_messages
from tfmatrix._lock.index import IndexFile
from tfmatrix._lock.keys import Request, ResolveOptions
from tfmatrix._lock.origin_checks import held_to_origins
from tfmatrix._lock.wheels import Resolver, specs_on_host

_DAYS_LATER = (90, 365, 3 * 365)
"""What is tried when the pins need something that came out after the day."""


@dataclass(frozen=True)
class Solution:
    specs: Mapping[str, str]
    """An exact spec for each package."""
    needed_by: Mapping[str, list[str]]


def _pinned(specs: Iterable[str]) -> set[str]:
    return {name_of(spec) for spec in specs if re.match(r"[^;]*==[^*;]*(;|$)", spec)}


def _refuse_strangers(resolver: Resolver, solution: Solution, pinned: set[str]) -> None:
    """Fail if a private package would come from the main index.

    Anyone can publish a package under a private one's name, so only an exact pin takes it from another index.
    """
    versions = dict(spec.partition("==")[::2] for spec in solution.specs.values() if "==" in spec)
    if resolver.has_private_index:
        for name, files in resolver.files(versions.keys() - pinned).items():
            own = sorted({file.version for file in files if file.private})
            if own and PackageVersion(versions[name]) not in own:
                raise StepError(
                    f"Your extra index has {name} (newest: {own[-1]}), but no version of it that fits."
                    f" The main index has {versions[name]}, which may be a stranger's."
                    f" If you trust it, ask for {name}=={versions[name]}."
                )


def _solve(
    resolver: Resolver, specs: Sequence[str], resolve_options: ResolveOptions, preferred: Iterable[str]
) -> Solution:
    """Resolve, and take a yanked release if a package can use no other.

    uv does so only for a release that it is told to keep.
    """
    preferred = list(preferred)
    while True:
        try:
            solution = _ask_uv(resolver, specs, resolve_options, preferred)
            break
        except StepError as error:
            pins = uv_messages.yanked_pins(str(error)) - {*preferred}
            if not pins:
                raise
            preferred += sorted(pins)
    _refuse_strangers(resolver, solution, _pinned([*specs, *resolve_options.constraints]))
    return solution


def _ask_uv(
    resolver: Resolver, specs: Sequence[str], resolve_options: ResolveOptions, preferred: Iterable[str]
) -> Solution:
    """Run uv's resolver. uv keeps the versions that are in its output file, where it can."""
    with TemporaryDirectory(prefix="tfmatrix-") as folder:
        options = ["--annotation-style", "line", "--no-header"]
        for option, lines in (
            ("output-file", preferred),
            ("constraints", resolve_options.constraints),
            ("excludes", resolve_options.excluded),
            ("overrides", resolve_options.overrides),
        ):
            Path(folder, f"{option}.txt").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
            options += [f"--{option}", f"{folder}/{option}.txt"]
        if resolve_options.as_of:
            pinned = _pinned([*specs, *resolve_options.constraints])
            options += [f"--exclude-newer={resolve_options.as_of}T23:59:59Z"]
            options += [f"--exclude-newer-package={name}=false" for name in sorted({*pinned, "pip"})]
        resolver.run(specs, *options)
        found = [
            line.partition("# via") for line in Path(folder, "output-file.txt").read_text(encoding="utf-8").splitlines()
        ]
    by_name = {re.split(r"[ =\[]", spec)[0]: (spec.strip(), via) for spec, _, via in found if spec[:1].isalnum()}
    return Solution(
        {name: spec for name, (spec, _) in by_name.items()},
        {name: re.findall(r"[\w.-]+", via) for name, (_, via) in by_name.items()},
    )


def _as_it_stood(files: Sequence[IndexFile], day: str, python: Version) -> PackageVersion | None:
    """Return the newest version as of that day.

    If its wheels are all for older Pythons, return the first that has one for this Python.
    """
    own = [file for file in files if file.private] or files
    own = [file for file in own if file.uploaded and not (file.yanked or file.version.is_prerelease)]
    newest = max((file.version for file in own if file.uploaded <= day), default=None)
    if not (newest and any(file.linux_tags for file in own if file.version == newest)):
        return newest
    return min((file.version for file in own if file.version >= newest and file.is_wheel_for(python)), default=newest)


def solve(
    resolver: Resolver, specs: Sequence[str], resolve_options: ResolveOptions, kept: Sequence[Pin], note: Note
) -> Solution:
    """Resolve the specs. If the date is too early for what the pins need, only those packages come from later."""
    preferred = {pin.name: f"{pin.name}=={pin.version}" for pin in kept}
    try:
        return _solve(resolver, specs, resolve_options, preferred.values())
    except StepError:
        if not resolve_options.as_of:
            raise
    later = replace(resolve_options, as_of="")
    solution = _solve(resolver, specs, later, preferred.values())
    for days in _DAYS_LATER:
        with suppress(StepError):
            sooner = replace(
                resolve_options,
                as_of=str(min(date.fromisoformat(resolve_options.as_of), date.today()) + timedelta(days)),
            )
            solution = _solve(resolver, specs, sooner, preferred.values())
            later = sooner
            break
    files = resolver.files(solution.specs.keys() - {"pip"})
    newest = {
        name: _as_it_stood(some, resolve_options.as_of, resolver.python.major_minor) for name, some in files.items()
    }
    if not any(newest.values()):
        note("warning: the package index gives no upload times, so `as-of` was not applied.")
        return solution
    as_they_stood = {name: f"{name}=={version}" for name, version in newest.items() if version}
    return _solve(resolver, specs, later, (as_they_stood | preferred).values())


def resolve_wheels(request: Request, resolver: Resolver, note: Note, kept: Sequence[Pin] = ()) -> tuple[Pin, ...]:
    """Pin TensorFlow with its dependencies, or NVIDIA's wheels alone."""
    specs = specs_on_host(request)
    if request.owner:
        try:
            specs = list(solve(resolver, specs, request.resolve_options, kept, note).specs.values())
        except StepError as error:
            raise resolver.explained(error, specs) from error
    return held_to_origins(request, resolver.pins(request, specs), (), {}, resolver.host)
