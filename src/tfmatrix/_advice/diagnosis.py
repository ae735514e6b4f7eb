"""From what a log says to its causes. Where a line has several, the rest of the log decides if it can."""

import io
import re
from dataclasses import replace
from typing import TextIO

from tfmatrix._advice.scan import scan
from tfmatrix._compat.causes import cause_table
from tfmatrix._compat.gpus import find_gpu
from tfmatrix._compat.tables import TABLES, rows
from tfmatrix._core.results import Result
from tfmatrix._core.versions import numbers
from tfmatrix.probe._findings import Finding, Seen

CONTEXT_SIGNS = (
    r"capability:? (?P<capability>\d{1,2}\.\d)a?\b",
    r"major: (?P<capability>\d{1,2} minor: \d)\b",
    *(rf"{brand} (?P<gpu>[\w -]{{2,40}})" for brand in ("GeForce", "Tesla", "Quadro", "NVIDIA", "RTX", "GTX")),
    r"ensorflow(?:.gpu|\[and-cuda\])?(?:==|-| +)(?P<tensorflow>[12]\.\d{1,2}\.\d)\b",
    r"ensorFlow(?: [Vv]ersion)?:? +v?(?P<tensorflow>[12]\.\d{1,2}\.\d)\b",
    r"TF(?: [Vv]ersion)?:? +v?(?P<tensorflow>[12]\.\d{1,2}\.\d)\b",
    r"win_amd64(?P<windows>)",
    *(rf"{word}(?P<arm>)" for word in ("aarch64", "Jetson", r"Tegra\b")),
    r"x86_64(?P<x86>)",
)

_FIRST_AFTER_CUDA_10 = (8, 0)
_BLACKWELL = (10, 0)


def _ruled_out(seen: Seen) -> set[str]:
    """Return the causes that the GPUs and versions in the log speak against."""
    sightings = [one for sign in CONTEXT_SIGNS for one in seen.get(sign, ())]
    named = (find_gpu(one.text) for one in sightings if "gpu" in one.groups)
    capabilities = {numbers(one.groups["capability"]) for one in sightings if "capability" in one.groups}
    capabilities |= {numbers(gpu.capability) for gpu in named if gpu}
    releases = {one.groups["tensorflow"] for one in sightings if "tensorflow" in one.groups}
    hiding = {row["tensorflow"][2:] for row in rows("install-issues.tsv") if "discovery" in row["code"]}
    is_arm, is_x86 = (any(name in one.groups for one in sightings) for name in ("arm", "x86"))
    evidence = {
        "cpu-without-avx": is_arm and not is_x86,
        "cpu-without-avx2": (is_arm and not is_x86) or (releases and "2.4.0" not in releases),
        "arm-openblas": is_x86 and not is_arm,
        "cudnn-too-new-for-gpu": capabilities and min(capabilities) >= (7, 5),
        "gpu-too-old": capabilities and min(capabilities) >= _FIRST_AFTER_CUDA_10,
        "gpu-too-new": capabilities and max(capabilities) < _FIRST_AFTER_CUDA_10,
        "driver-too-old": capabilities and min(capabilities) >= _BLACKWELL,  # no driver that knows one is too old
        "and-cuda-library-discovery": releases and not releases & hiding,
        "and-cuda-unresolvable": any("windows" in one.groups for one in sightings),
    }
    return {code for code, against in evidence.items() if against}


def _with_its_release(library: str) -> str:
    cudas = [cuda.version for cuda in TABLES.cudas.values() if library in cuda.sonames]
    if cudas:
        return f"{library} (CUDA {cudas[0]}" + (f" to {cudas[-1]})" if cudas[1:] else ")")
    major = re.fullmatch(r"(?:lib)?cudnn\w*?(?:\.so\.|64_)(\d+)(?:\.dll)?", library)
    if major:
        return f"{library} (cuDNN {major[1]})"
    return library


def diagnose(log: TextIO) -> list[Finding]:
    seen = scan(log, [*cause_table().signs(), *CONTEXT_SIGNS])
    return cause_table().findings(seen, _ruled_out(seen), _with_its_release)


def with_findings(result: Result) -> Result:
    """Add doctor's explanation to a failed result. Where a check's code is vague, its output is read as a log."""
    failed = [check for check in result.checks if check.outcome == "failed"]
    table = cause_table()
    if result.findings or not failed:
        return result
    findings = {check.code: table.finding(check.code) for check in failed if check.code in table.causes}
    vague = [check.detail for check in failed if check.code not in table.causes]
    if any(map(str.strip, vague)):
        read = diagnose(io.StringIO(re.sub(r"[\0-\x08\x0e-\x1a\x1c-\x1f\x7f]", "", "\n".join([*vague, result.output]))))
        findings |= {finding.code: finding for finding in read if finding.severity != "info"}
    return replace(result, findings=tuple(finding._asdict() for finding in table.in_order(findings.values())))
