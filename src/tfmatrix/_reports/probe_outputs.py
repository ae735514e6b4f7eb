"""Read what `tfmatrix-validate --json` printed in someone's own job, and tie it to a pushed image. Pure."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tfmatrix._core.errors import StepError
from tfmatrix._core.results import Report, Result, Status, now
from tfmatrix._core.stored import parse
from tfmatrix._engine.containers import Finished
from tfmatrix._reports.merge import Record
from tfmatrix._validate.machine_faults import machines_fault
from tfmatrix._validate.probe_report import about_image, read_result

_START = re.compile(r'\{\s*"schema":\s*1,\s*"status":')
_DATE = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


def outputs_in(text: str) -> Iterator[dict[str, Any] | None]:
    """Yield each output of the probe in a job's log, which may have other lines too. Yield None for a damaged one."""
    for start in _START.finditer(text):
        output = None
        with suppress(ValueError, RecursionError):
            output = json.JSONDecoder().raw_decode(text, start.start())[0]
        yield output


def _pushed_result(output: Mapping[str, Any], by_fingerprint: Mapping[str, Record]) -> Result:
    fingerprint = output.get("fingerprint")
    if not isinstance(fingerprint, str):
        raise StepError(
            "it does not say which image it is from. The image was built by an earlier tfmatrix, or the job ran only"
            " some of the checks, or it did not keep the image's variables"
        )
    if fingerprint not in by_fingerprint:
        raise StepError(
            "it is not from any pushed image in the reports. Give the report of `build --push` too. If you did,"
            " the job ran another build, or an image that was changed"
        )
    return max(by_fingerprint[fingerprint].results, key=lambda result: (bool(result.packages), not result.gpus))


def result_from(output: Mapping[str, Any] | None, by_fingerprint: Mapping[str, Record]) -> Result:
    """Return an output as a result of the pushed image. Raise StepError with the reason if it cannot count."""
    if output is None:
        raise StepError("the output of tfmatrix-validate in it is cut short, or has other lines inside it")
    pushed = _pushed_result(output, by_fingerprint)

    # Alone, the probe has no stand-in driver. The checks that need one ran in this image when it was built.
    with suppress(KeyError, TypeError):
        skipped = {check["name"] for check in output["checks"] if check["outcome"] == "skipped"}
        known = {check.name for check in pushed.checks} - {"gpu"}
        output = {**output, "checks": [check for check in output["checks"] if check["name"] not in skipped & known]}
    result = read_result(pushed.id, pushed.image, pushed.image_id, Finished(0, json.dumps(output), ""))
    if any(check.code == "probe-failed" for check in result.checks):
        raise StepError("it lacks keys that the output of tfmatrix-validate has")
    try:
        parse("report", json.dumps(Report((result,), (), {}).to_json()).encode())
    except ValueError as error:
        raise StepError(f"it is not as tfmatrix-validate prints it: {error}") from None
    fault = machines_fault(result, needs_gpu=True)
    if fault:
        raise StepError(f"the machine was at fault, and not the image [{fault.code}]: {str(fault).rstrip('.')}")
    if not result.gpus and result.status is not Status.FAILED:
        raise StepError("it used no GPU, so it adds nothing to the preflight")
    untried = [one.name for one in pushed.checks if one.name.startswith("test: ") and one.detail == "it needs a GPU"]
    if untried and result.status is not Status.FAILED:
        raise StepError(f"`{untried[0]}` needs a GPU, and tfmatrix-validate does not run your tests")

    date = str(output.get("date"))
    if not _DATE.fullmatch(date):
        date = now()
    measured = {"compiled_for": pushed.measured.get("compiled_for", []), **result.measured}
    result = replace(result, date=date, tests=pushed.tests, measured=measured)
    return about_image(result, pushed)
