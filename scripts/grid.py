"""The table of releases by GPU generation in docs/compatibility.md. A test keeps that page in step with this."""

from tfmatrix._compat.bridged_cells import how_to_bridge
from tfmatrix._compat.choose import choose
from tfmatrix._compat.gpu_code import Code, code_for
from tfmatrix._compat.images import driver_floor
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.cells import TensorFlow
from tfmatrix._core.machines import Gpu, Machine
from tfmatrix._core.verdicts import Verdict
from tfmatrix._core.versions import Version

_CAPABILITIES = ("3.5", "5.2", "6.1", "7.0", "7.5", "8.6", "8.9", "9.0", "10.0", "12.0")
_WORDS = {Code.MACHINE: "code", Code.SOME_PTX: "some PTX", Code.PTX: "PTX"}
_START, _END = "<!-- grid: written by update-data -->\n", "<!-- end of grid -->\n"


def _entry(tf: TensorFlow, capability: Version) -> str:
    gpus = (Gpu(capability, capability),)
    cell = choose(tf, gpus)
    if cell.verdict is Verdict.FAILS:
        return "bridge" if how_to_bridge(tf, gpus) else "no"
    word = "changed PTX" if cell.is_retargeted else _WORDS[code_for(tf.kernels, capability).kind]
    doubt = "?" if cell.verdict is Verdict.UNKNOWN else ""
    return f"{word}{doubt}, {driver_floor(cell).on(Machine(gpus, None, 'linux')).major}"


def with_grid(page: str) -> str:
    columns = [TABLES.architectures[Version(capability)] for capability in _CAPABILITIES]
    newest_patches = {tf.version.major_minor: tf for tf in TABLES.tensorflows.values()}
    rows = [
        ["TensorFlow", *(f"{one.generation} {one.capability}" for one in columns)],
        ["---"] * (len(columns) + 1),
        *([minor, *(_entry(tf, one.capability) for one in columns)] for minor, tf in newest_patches.items()),
    ]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return page.partition(_START)[0] + _START + table + _END + page.partition(_END)[2]
