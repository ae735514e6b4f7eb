"""Give a failed result doctor's explanation."""

import io
from dataclasses import asdict, replace

from tfmatrix._diagnosis.causes import diagnose
from tfmatrix._diagnosis.findings import faults, in_order
from tfmatrix._report import Result


def explained(result: Result, output: str = "") -> Result:
    """A check's own code is trusted. Where it has only a vague one, what was printed is read as a log."""
    failed = [check for check in result.checks if check.outcome == "failed"]
    if result.findings or not failed:
        return result
    findings = {check.code: faults()[check.code] for check in failed if check.code in faults()}
    if vague := [check.detail for check in failed if check.code not in faults()]:
        read = diagnose(io.StringIO("\n".join([*vague, output])))
        findings |= {finding.code: finding for finding in read if finding.severity != "info"}
    return replace(result, findings=tuple(map(asdict, in_order(findings.values()))))
