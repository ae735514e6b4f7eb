"""What `init --from` asks the package index about a project's packages."""

from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Self

from packaging.requirements import Requirement
from packaging.version import Version as PackageVersion

from tfmatrix._compat.packages import name_of, package_facts
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.progress import Note
from tfmatrix._core.versions import Version
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock.index import IndexFile, connect, files_by_package, wheel_requirements
from tfmatrix._lock.source_archives import source_requirements
from tfmatrix._project.decide import WheelCount
from tfmatrix._project.requirements import applies, parse_requirement

_MAX_PACKAGES = 1000


@dataclass(frozen=True)
class Index:
    files: dict[str, list[IndexFile]]
    """The files of each package."""
    bounded: dict[str, list[IndexFile]]
    """The files that a requirement allows, for each requirement that rules out new releases."""
    answers: bool = True

    @classmethod
    def about(cls, specs: Iterable[str], names: Iterable[str], note: Note) -> Self:
        with_versions = [spec for spec in dict.fromkeys(specs) if Requirement(spec).specifier]
        capped = [
            spec for spec in with_versions if any(one.operator[0] in "<=~" for one in Requirement(spec).specifier)
        ]
        try:
            files = files_by_package(read_host_settings(), {*map(name_of, with_versions[:_MAX_PACKAGES]), *names})
        except HostError as error:
            note(f"The package index does not answer, so these choices are made without it. {error}")
            return cls({}, {}, answers=False)
        allowed = {spec: Requirement(spec).specifier for spec in capped}
        return cls(
            files,
            {spec: [file for file in files.get(name_of(spec), ()) if file.version in allowed[spec]] for spec in capped},
        )

    def wheels_for(self, python: Version) -> WheelCount:
        interpreter = f"cp{python.replace('.', '')}"
        on_linux = 0
        on_any_system = 0
        for files in self.bounded.values():
            has_one = any(file.is_wheel_for(python) for file in files)
            on_linux += has_one
            on_any_system += has_one or any(tag.interpreter == interpreter for file in files for tag in file.tags)
        return WheelCount(on_linux, on_any_system)

    def _requirements_of(self, spec: str) -> list[str]:
        file = max(self.bounded[spec], key=lambda one: (one.version, bool(one.linux_tags)))
        host = read_host_settings()
        lines = []
        with suppress(HostError, StepError), connect(host) as session:
            if file.tags:
                lines = wheel_requirements(session, file.url)
            else:
                lines = source_requirements(host, name_of(spec), str(file.version))
        found = []
        for line in lines:
            with suppress(ValueError):
                requirement = parse_requirement(line)
                if applies(requirement, "3.8") and requirement.specifier:
                    found.append(f"{name_of(requirement.name)}{requirement.specifier}")
        return found

    def libraries(self, specs: Collection[str]) -> dict[str, list[str]]:
        """Return the bounds that each pinned package among these sets on others."""
        pins = [
            spec
            for spec, files in self.bounded.items()
            if files and spec in specs and any(sign in spec.partition(";")[0] for sign in ("==", "~="))
        ]
        with ThreadPoolExecutor(8) as pool:
            return dict(
                zip((spec.partition(";")[0] for spec in pins), pool.map(self._requirements_of, pins), strict=True)
            )

    def of_their_day(self, names: Iterable[str], day: date) -> Iterator[str]:
        for name in sorted({*names} & package_facts()["of_their_day"].keys()):
            files = self.files.get(name, ())
            oldest = PackageVersion(package_facts()["of_their_day"][name])
            out = [file.version for file in files if "" < file.uploaded <= str(day) and not file.version.is_prerelease]
            if out:
                yield f"{name}<={max(oldest, *out)}"
