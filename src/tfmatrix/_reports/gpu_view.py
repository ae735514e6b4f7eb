"""The images of a report against the matrix's GPUs. Pure."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from tfmatrix._compat.images import cannot_run
from tfmatrix._compat.retargeting import retargeted
from tfmatrix._compat.tables import release_of
from tfmatrix._core.cells import CPU_ONLY
from tfmatrix._core.machines import Gpu
from tfmatrix._core.results import Report, Result, Status
from tfmatrix._core.versions import Version
from tfmatrix._reports.merge import Record, records

LEGEND = 'A result on one GPU counts for every GPU of the same compute capability. "Cannot run" is a prediction.'


class OnGpu(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_TRIED = "not yet tried"
    CANNOT_RUN = "cannot run"


@dataclass(frozen=True)
class GpuView:
    gpus: list[Gpu]
    rows: dict[str, list[OnGpu]]
    """The outcome on each of `gpus`, by cell."""


def failures_by_gpu(result: Result) -> Iterator[tuple[Gpu, list[str]]]:
    """Yield each GPU on which the image is at fault, with the names of the checks.

    A check that is named for one GPU counts for it alone. A team's test ran on them all. NCCL tests the machine.
    """
    gpus = result.measured.get("gpus") or []
    if not gpus and result.device_name:
        gpus = [{"device_name": result.device_name, "compute_capability": result.compute_capability}]
    for position, gpu in enumerate(gpus):
        own_prefix = f"gpu{gpu.get('index', position)}-"
        names = []
        for check in result.failed_checks:
            name = check.name.removeprefix(own_prefix)
            if check.is_machines_fault or name == "nccl" or re.match(r"gpu\d|run", name):
                continue
            names.append("tests" if name.startswith("test: ") else name)
        if names:
            yield Gpu(gpu["device_name"], Version(gpu["compute_capability"])), list(dict.fromkeys(names))


def _cannot_run(record: Record, gpu: Gpu, codes: set[str]) -> bool:
    cell = record.cell
    if not cell:
        return False
    if cell.wheel_name:  # The rules know nothing of a user's own wheel.
        return CPU_ONLY in codes
    if "retargeted" in codes:
        cell = replace(cell, release=retargeted(release_of(cell)))
    return cannot_run(cell, gpu)


def _outcome(record: Record, gpu: Gpu, codes: set[str]) -> OnGpu:
    for result in record.results:
        if any(other.capability == gpu.capability for other, _ in failures_by_gpu(result)):
            return OnGpu.FAILED
    for result in record.results:
        if result.status is Status.GPU_VALIDATED and any(other.capability == gpu.capability for other in result.gpus):
            return OnGpu.PASSED
    if _cannot_run(record, gpu, codes):
        return OnGpu.CANNOT_RUN
    return OnGpu.NOT_TRIED


def gpu_view(report: Report) -> GpuView:
    """Set each image against the matrix's GPUs, and against any other kind of GPU that has a result."""
    images = [record for record in records(report.cells) if record.cell]
    gpus = [Gpu(one["name"], Version(one["compute_capability"])) for one in report.context.get("gpus", ())]
    for gpu in (gpu for record in images for result in record.results for gpu in result.gpus):
        if all(gpu.capability != other.capability for other in gpus) and gpu.capability != "?":
            gpus.append(gpu)
    rows = {}
    for record in images:
        codes = {warning["code"] for warning in report.context.get("warnings", {}).get(record.id, ())}
        rows[record.id] = [_outcome(record, gpu, codes) for gpu in gpus]
    return GpuView(gpus, rows)


def cells_by_warning(report: Report) -> dict[tuple[str, str], list[str]]:
    """Return the ids of the cells that have each warning, by its code and its message."""
    cells: dict[tuple[str, str], list[str]] = {}
    for cell_id in dict.fromkeys(result.id for result in report.cells):
        for warning in report.context.get("warnings", {}).get(cell_id, ()):
            cells.setdefault((warning["code"], warning["message"]), []).append(cell_id)
    return cells


def jobs_by_fault(report: Report) -> dict[tuple[str, str], list[str]]:
    """Name the cluster jobs that each fault of a machine has stopped, by the fault's code and its detail."""
    jobs: dict[tuple[str, str], list[str]] = {}
    for fault in report.context.get("machine_faults", ()):
        name = f"{fault['id']} on {fault['kind']}"
        if fault["node"]:
            name += f", node {fault['node']}"
        jobs.setdefault((fault["code"], fault["detail"]), []).append(name)
    return jobs
