"""A pytest run as one check per test, from the JUnit file that pytest is asked to write."""

from collections.abc import Iterator
from xml.etree import ElementTree

from tfmatrix._core.results import Check

RESULTS_FILE = "/tmp/tfmatrix-junit.xml"
ASK_FOR_RESULTS = {"PYTEST_ADDOPTS": f"--junitxml={RESULTS_FILE}"}

_LONGEST_TRACEBACK = 8000


def _checks(name: str, results: ElementTree.Element) -> Iterator[Check]:
    for case in results.iter("testcase"):
        test = f"{name}: {'::'.join(filter(None, (case.get('classname'), case.get('name'))))}"
        faults = [*case.iter("failure"), *case.iter("error")]
        if faults:
            traceback = "\n".join(fault.text or "" for fault in faults)[-_LONGEST_TRACEBACK:]
            summary = faults[0].get("message", "").partition("\n")[0][:200]
            yield Check(test, "failed", f"user-test-failed: {summary}\n{traceback}", "user-test-failed")
        elif skips := list(case.iter("skipped")):
            yield Check(test, "skipped", skips[0].get("message", ""))
        else:
            yield Check(test, "passed", f"{case.get('time', '0')} s")


def pytest_checks(name: str, junit: bytes) -> list[Check]:
    """Read one check for each of pytest's tests. Return None if the command was not pytest, or wrote no file."""
    try:
        return list(_checks(name, ElementTree.fromstring(junit)))
    except ElementTree.ParseError:
        return []
