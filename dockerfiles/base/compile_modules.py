"""Write under /out the bytecode that the files named lack. The image's own Python runs this, from 3.6 on."""

import gc
import marshal
import py_compile
import sys
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType


def order_varies(value: object, in_set: bool = False) -> bool:
    """Before 3.11 a set is written in the order of its hashes, and that of None is its address in this process."""
    if isinstance(value, CodeType):
        return order_varies(value.co_consts)
    if isinstance(value, (tuple, frozenset)):
        return any(order_varies(item, in_set or isinstance(value, frozenset)) for item in value)
    return in_set and (value is None or value is Ellipsis)


def settle(compiled: Path) -> None:
    """Before 3.11 a name is marked if anything else in the process holds it. With a twin loaded, every name is."""
    data, start = compiled.read_bytes(), 16 if sys.hexversion >= 0x03070000 else 12
    code, _twin = marshal.loads(data[start:]), marshal.loads(data[start:])
    if order_varies(code):
        compiled.unlink()  # a handful of files, which are compiled when they are imported
    else:
        compiled.write_bytes(data[:start] + marshal.dumps(code))


gc.disable()  # compiling makes no cycles, and a process gets only one batch
for source in sys.argv[1:]:
    if Path(cache_from_source(source)).exists():
        continue
    with suppress(py_compile.PyCompileError):  # some packages ship files for other Pythons
        written = py_compile.compile(source, "/out" + cache_from_source(source), doraise=True)
        if sys.hexversion < 0x030B0000:
            settle(Path(str(written)))
