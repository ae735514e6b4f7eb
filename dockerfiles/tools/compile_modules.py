"""Write the bytecode of the files named. The image's own Python runs this, from 3.6 on."""

import py_compile
import sys
from contextlib import suppress
from importlib.machinery import SourcelessFileLoader
from pathlib import Path
from types import CodeType


def order_varies(value: object, in_set: bool = False) -> bool:
    """Before 3.11 a set is written in the order of its hashes, and that of None is its address in this process."""
    if isinstance(value, CodeType):
        return order_varies(value.co_consts)
    if isinstance(value, (tuple, frozenset)):
        return any(order_varies(item, in_set or isinstance(value, frozenset)) for item in value)
    return in_set and (value is None or value is Ellipsis)


for source in sys.argv[1:]:
    with suppress(py_compile.PyCompileError):  # some packages ship files for other Pythons
        compiled = str(py_compile.compile(source, doraise=True))
        if sys.hexversion < 0x030B0000 and order_varies(SourcelessFileLoader("m", compiled).get_code("m")):
            Path(compiled).unlink()  # a handful of files, which are compiled when they are imported
