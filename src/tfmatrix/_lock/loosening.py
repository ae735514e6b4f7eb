"""Drop optional packages that do not fit and, in best-effort mode, loosen a project's pins. Each change is reported."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from packaging.requirements import Requirement

from tfmatrix._compat.packages import name_of, one_step_wider
from tfmatrix._core.errors import StepError
from tfmatrix._install import uv_messages
from tfmatrix._project.requirements import without_versions


@dataclass
class RelaxableRequirements:
    """A project's requirements and constraints, as they are loosened one by one."""

    specs: list[str]
    constraints: list[str]
    incidental: Collection[str]
    optional: list[str]
    """The specs that are dropped first."""
    overrides: list[str] = field(default_factory=list)
    changes: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By name: what was asked for, and why it could not be kept."""

    def _bounded(self, name: str) -> list[str]:
        return [
            spec for spec in (*self.specs, *self.constraints) if name_of(spec) == name and Requirement(spec).specifier
        ]

    def loosen(self, name: str, why: str, widen: Callable[[str], str] = without_versions) -> bool:
        bounded = self._bounded(name)
        if bounded:
            self.changes.setdefault(name, (bounded[0].partition(";")[0], why))
            self.specs = [widen(spec) if name_of(spec) == name else spec for spec in self.specs]
            self.constraints = [spec for spec in self.constraints if name_of(spec) != name]
        return bool(bounded)

    def drop_optional(self, name: str, why: str) -> bool:
        """Drop an optional package's versions, or the package if it has none.

        A required package of the same name stays.
        """
        spec = next((spec for spec in self.optional if name_of(spec) == name and spec in self.specs), None)
        if spec:
            bare = []
            if Requirement(spec).specifier:
                bare = [without_versions(spec)]
            self.changes.setdefault(name, (spec, why))
            for specs in (self.specs, self.optional):
                specs.remove(spec)
                specs += bare
        return bool(spec)

    def settle_by_optional(self, said: str) -> bool:
        """Settle a conflict by dropping an optional package. One that has versions is the likeliest cause."""
        specs = sorted(self.optional, key=lambda spec: not Requirement(spec).specifier)
        named = (name for name in map(name_of, specs) if uv_messages.is_required(name, said))
        return any(self.drop_optional(name, "It is optional, and does not fit the other packages.") for name in named)

    def override(self, said: str, tensorflows_own: Mapping[str, str]) -> bool:
        """Ignore a package's bound on one of TensorFlow's dependencies, as pip once did.

        Validation then shows whether the package still imports.
        """
        for name in (name for name in uv_messages.names_in_conflict(said) if name in tensorflows_own):
            pin = f"{name}=={tensorflows_own[name]}"
            if pin not in self.overrides and not name.startswith("tensorflow"):
                self.overrides.append(pin)
                self.changes[name] = (name, "TensorFlow needs that, although another package asks for another version.")
                return True
        return False

    def hold(self, said: str, locked: Mapping[str, str]) -> bool:
        """Keep a pin of the project's lock file in spite of a conflict.

        A lock file may contradict itself, since its tool installs it unchecked. `locked` has pins by name.
        """
        for name in uv_messages.names_in_conflict(said):
            if name in locked and locked[name] not in self.overrides and (needs := uv_messages.demand_for(name, said)):
                self.overrides.append(locked[name])
                self.changes[name] = (name, f"The project's hashes fix that, although {needs}.")
                return True
        return False

    def give_up_on(self, name: str, why: str, *, is_for_other_systems: bool = False) -> None:
        """Drop or loosen a package that the index cannot give as it is asked for."""
        if self.loosen(name, why, one_step_wider):
            return
        if name not in self.incidental and not is_for_other_systems:
            raise StepError(f"{why} Correct it, choose another `python`, or name it under `skip` in the matrix file.")
        self.changes[name] = (name, why)
        self.specs = [spec for spec in self.specs if name_of(spec) != name]

    def settle_conflict(self, said: str, tensorflows_own: Collection[str]) -> bool:
        """Loosen one pin that uv's explanation names: a dependency of TensorFlow if it can, or else the last."""
        named = uv_messages.names_in_conflict(said)
        for name in sorted(filter(self._bounded, named), key=lambda name: name not in tensorflows_own):
            needs = uv_messages.demand_for(name, said)
            others = " and ".join(other for other in named if other != name) or "the version that this TensorFlow needs"
            return self.loosen(name, f"It conflicts: {needs}." if needs else f"It conflicts with {others}.")
        spare = next(
            (spec for name in named for spec in self.specs if name_of(spec) == name and name in self.incidental), None
        )
        if spare:
            self.give_up_on(name_of(spare), "No version of it fits the other packages.")
        return bool(spare)
