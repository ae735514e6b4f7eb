"""Let a project's dependency file lead, and its pyproject.toml, setup.cfg and setup.py only complete it.

The two are alternatives. An author who installs from one often lets the other go stale.
"""

from collections import defaultdict

from packaging.requirements import Requirement

from tfmatrix._compat.packages import name_of
from tfmatrix._project.requirements import ProjectRequirements, without_versions


def _contradicts(line: str, leading_line: str) -> bool:
    one = Requirement(line)
    leading = Requirement(leading_line)
    if any(bound.operator == "===" for bound in (*one.specifier, *leading.specifier)):  # that compares texts
        return False
    return leading.marker in (None, one.marker) and one.specifier.is_disjoint(leading.specifier)


def let_files_lead(declared: ProjectRequirements) -> None:
    """Drop what the metadata has against the other files, and note each change. It is for best-effort mode."""
    if not declared.leading:
        return
    leading = defaultdict(list)
    for line in declared.leading:
        leading[name_of(line)].append(line)

    def weighed(line: str) -> str:
        rivals = leading.get(name_of(line), [])
        winner = next((rival for rival in rivals if _contradicts(line, rival)), None)
        if line in rivals or not winner:
            return line
        declared.swaps[f"the package's own {line.partition(';')[0]}"] = winner.partition(";")[0]
        return without_versions(line)

    declared.requirements = [weighed(line) for line in declared.requirements]
    declared.tensorflow = [weighed(line) for line in declared.tensorflow]
    declared.incidental |= set(map(name_of, declared.requirements)) - leading.keys()
    declared.passed_over = list(dict.fromkeys(declared.passed_over + declared.problems_of_metadata))
    declared.problems = [problem for problem in declared.problems if problem not in declared.problems_of_metadata]
