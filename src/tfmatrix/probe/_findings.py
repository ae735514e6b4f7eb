"""From the signs that a log has to its causes. `tfmatrix doctor` uses this too, so both give a message one code."""

import re
from typing import Any, Callable, Container, Dict, Iterable, Iterator, List, Match, NamedTuple, Pattern, Sequence, Tuple

from ._numbers import cudnn_from_number, version_numbers

_SEVERITIES = ("error", "warning", "info")
_DRIVER = re.compile(r"libcuda\.|libnvidia-|nvcuda\.")
_OPTIONAL = re.compile(r"(lib)?(nvinfer|cupti)")
_CUDA = re.compile(r"(lib)?(cu|nv|nccl|zlibwapi)")


def sign_pattern(sign: str) -> Pattern[str]:
    """Compile a sign. A sign matches in any case, and a space in it matches what is left where a line was broken."""
    spaces = re.compile(r"(\[[^]]*]|\\.)| \+?\??")
    return re.compile(spaces.sub(lambda found: found.group(1) or r"[\s>|\u2502]*", sign), re.MULTILINE | re.IGNORECASE)


def sighting_of(match: Match[str]) -> "Sighting":
    return Sighting(" ".join(match[0].split())[:200], match.groupdict())


class Finding(NamedTuple):
    code: str
    severity: str
    message: str
    fix: str
    evidence: str = ""


class Sighting(NamedTuple):
    text: str
    groups: Dict[str, str]


Seen = Dict[str, List[Sighting]]
"""The sightings of each sign. A sign that the log does not have is absent."""


class Symptom(NamedTuple):
    causes: Sequence[str]
    signs: Sequence[str] = ()
    follows: Sequence[str] = ()
    unless: str = ""
    then: str = ""
    message: str = ""


class CauseTable(NamedTuple):
    """The table data/causes.toml, whose comments explain the fields."""

    causes: Dict[str, Dict[str, str]]
    symptoms: List[Dict[str, Any]]

    def signs(self) -> List[str]:
        return [sign for one in self.symptoms for sign in (*one["signs"], one.get("unless")) if sign]

    def finding(self, code: str, evidence: str = "") -> Finding:
        return Finding(code, evidence=evidence, **{"severity": "error", **self.causes[code]})

    def in_order(self, findings: Iterable[Finding]) -> List[Finding]:
        """Sort findings: the most serious first, and among those the root causes.

        The possible causes of one line keep their order.
        """
        ranks = {code: rank for rank, code in enumerate(self.causes)}
        listed = list(findings)

        def place(one: Finding) -> Tuple[int, int]:
            first = next(other for other in listed if other is one or (one.evidence and other.evidence == one.evidence))
            return _SEVERITIES.index(one.severity), ranks.get(first.code, len(ranks))

        return sorted(listed, key=place)

    def _libraries(self, sightings: List[Sighting], label: Callable[[str], str]) -> Iterator[Tuple[Symptom, str]]:
        """Yield a symptom for each library that did not load.

        A library that does not load is the driver's, an optional one, or one of CUDA's.
        """
        names = list(dict.fromkeys(one.groups["library"].rpartition("/")[2] for one in sightings))
        driver, optional = (list(filter(kind.match, names)) for kind in (_DRIVER, _OPTIONAL))
        needed = [label(name) for name in filter(_CUDA.match, names) if name not in (*driver, *optional)]
        if driver:
            no_driver = Symptom(["container-no-gpu-access", "driver-missing"], follows=["apptainer-no-gpu-access"])
            yield no_driver, f"{driver[0]} does not load"
        if optional:
            message = "Only TensorRT or the profiler needs these libraries."
            yield Symptom(["harmless-noise"], message=message), ", ".join(optional)
        if needed:
            message = f"{self.finding('missing-soname').message} Not loaded: {', '.join(needed)}."
            yield Symptom(["missing-soname"], message=message), sightings[0].text

    def _present(self, seen: Seen, label: Callable[[str], str]) -> Iterator[Tuple[Symptom, str]]:
        """Yield each symptom that the log has, made as precise as its own line allows, and that line."""
        for symptom in (Symptom(**one) for one in self.symptoms):
            sightings = [one for sign in symptom.signs for one in seen.get(sign, ())]
            if not sightings:
                continue
            text, groups = sightings[0]
            if "library" in groups:
                yield from self._libraries(sightings, label)
            elif "loaded" in groups:
                loaded, compiled = (
                    version_numbers(v if "." in v else cudnn_from_number(int(v))) for v in groups.values()
                )
                yield symptom._replace(causes=[symptom.causes[loaded >= compiled]]), text
            elif symptom.unless in seen and symptom.then == "harmless":
                yield Symptom(["harmless-noise"], message="TensorFlow went on to use a GPU all the same."), text
            else:
                yield symptom, text

    def findings(self, seen: Seen, ruled_out: Container[str] = (), label: Callable[[str], str] = str) -> List[Finding]:
        """Turn the signs in a log into findings.

        `ruled_out` has the causes that the rest of the log speaks against. `label` describes a missing library.
        """
        findings: List[Finding] = []
        for symptom, evidence in self._present(seen, label):
            if ({finding.code for finding in findings} - {"harmless-noise"}) & {*symptom.causes, *symptom.follows}:
                continue
            causes = [code for code in symptom.causes if code not in ruled_out] or symptom.causes
            for finding in (self.finding(code, evidence) for code in causes):
                doubt = ""
                if causes[1:]:
                    doubt = f"One of {len(causes)} possible causes: "
                if symptom.unless in seen:
                    severity = "warning"
                else:
                    severity = finding.severity
                findings.append(
                    finding._replace(severity=severity, message=doubt + (symptom.message or finding.message))
                )
        return self.in_order(findings)

    def code_for(self, text: str, default: str, warnings: Container[str] = ()) -> str:
        """Return the first cause in a short text that would stop a program, or is one of these `warnings`."""
        every = {sign: list(map(sighting_of, sign_pattern(sign).finditer(text))) for sign in self.signs()}
        findings = self.findings({sign: found for sign, found in every.items() if found})
        return next(
            (finding.code for finding in findings if finding.severity == "error" or finding.code in warnings), default
        )
