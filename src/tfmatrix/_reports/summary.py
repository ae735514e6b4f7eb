"""A merged report as Markdown, JUnit XML and HTML. Pure; whatever a report says stays text in each."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from tfmatrix._core.cells import AXES, NAMES, Cell
from tfmatrix._core.results import Report
from tfmatrix._core.verdicts import MANY_SKIPPED, skipped_by_reason
from tfmatrix._core.versions import Version, numbers
from tfmatrix._reports.gpu_view import LEGEND, cells_by_warning, gpu_view, jobs_by_fault
from tfmatrix._reports.merge import Record, records

_UNPRINTABLE = re.compile("\x1b\\[[0-9;]*m|[^\t\n\x20-\x7e\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")

_MARKS = {
    "gpu-validated": "✔ GPU validated",
    "preflight-passed": "○ Preflight only",
    "cpu-passed": "○ CPU only",
    "failed": "✖ Failed",
    "unfinished": "… Unfinished",
    "stale": "… Stale",
    "skipped": "- Skipped",
}
_GPU_MARKS = {
    "passed": ("✔ Passed", "gpu-validated"),
    "failed": ("✖ Failed", "failed"),
    "not yet tried": ("○ Not yet tried", "preflight-passed"),
    "cannot run": ("- Cannot run", "skipped"),
}
"""The words of each outcome on a GPU, and the status whose style it has."""


@dataclass(frozen=True)
class _Item:
    """A cell with results, or with the reasons why it has none."""

    id: str
    status: str
    record: Record | None = None
    reasons: tuple[dict[str, str], ...] = ()

    @property
    def cell(self) -> Cell:
        return Cell.from_id(self.id) or Cell(Version(self.id), Version("?"), Version("?"), Version("?"))

    @property
    def versions(self) -> dict[str, Version]:
        return self.cell.versions

    @property
    def runs(self) -> list[tuple[str, str]]:
        """Return the GPU and the driver of each run on one."""
        results = self.record.results if self.record else ()
        return list(dict.fromkeys((gpu.name, r.driver or "unknown") for r in results for gpu in r.gpus))

    @property
    def pull(self) -> str | None:
        if self.record:
            published = [r for r in self.record.results if r.published and r.digest]
        else:
            published = []
        if not published or self.status == "failed":
            return None
        return f"docker pull {published[0].image.rpartition(':')[0]}@{published[0].digest}"


def _markdown(value: object) -> str:
    line = " ".join(_UNPRINTABLE.sub("", str(value)).split())
    return re.sub(r"[\\`*_\[\]<>|&~$]", lambda match: f"&#{ord(match[0])};", line)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=jinja2.select_autoescape(["html.j2", "xml.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["md"] = _markdown
    return environment


def _view(report: Report) -> dict[str, Any]:
    items = [_Item(record.id, record.status.value, record) for record in records(report.cells)]
    stale = report.context.get("stale", {})
    skipped = report.context.get("skipped", ())
    items += [_Item(cell_id, "unfinished") for cell_id in report.unfinished if cell_id not in stale]
    items += [_Item(cell_id, "stale", None, ({"code": "stale", "message": why},)) for cell_id, why in stale.items()]
    many = []
    if len(skipped) > MANY_SKIPPED:
        many = skipped_by_reason(skipped)
    items += [_Item(cell["id"], "skipped", None, tuple(cell["reasons"])) for cell in (() if many else skipped)]
    items.sort(key=lambda item: numbers(item.id), reverse=True)
    grid: dict[tuple[str, ...], dict[str, tuple[int, _Item]]] = {}
    for index, item in enumerate(items):
        tensorflow, python, cuda, cudnn = item.versions.values()
        grid.setdefault((tensorflow + item.cell.suffix, cuda, cudnn), {})[python] = index, item
    runs = [run for item in items for run in item.runs]
    return {
        "items": items,
        "many_skipped": many,
        "grid": grid,
        "marks": _MARKS,
        "gpu_view": gpu_view(report),
        "gpu_marks": _GPU_MARKS,
        "gpu_legend": LEGEND,
        "warnings": cells_by_warning(report),
        "machine_faults": jobs_by_fault(report),
        "counts": {status: count for status in _MARKS if (count := sum(item.status == status for item in items))},
        "names": NAMES,
        "versions": {axis: sorted({item.versions[axis] for item in items}) for axis in AXES},
        "gpus": sorted({gpu for gpu, _ in runs}),
        "drivers": sorted({driver for _, driver in runs}),
    }


def summaries(report: Report) -> dict[str, str]:
    """Render the report in each format, by file suffix."""
    view = _view(report)
    texts = {kind: _environment().get_template(f"report.{kind}.j2").render(view) for kind in ("md", "xml", "html")}
    return {kind: _UNPRINTABLE.sub("", text) for kind, text in texts.items()}
