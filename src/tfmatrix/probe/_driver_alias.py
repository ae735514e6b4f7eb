"""A library that has nothing but a need for libcuda.so.1, and so gives the driver another name.

An image has one as libcuda.so. cuDNN 8 asks for the driver by that name, which a container on WSL2 does not get. A link
would have to know where the driver is mounted, and that differs between hosts. This lets the loader find it.
"""

import struct

_HEADER = 64
_SEGMENT = 56
_SYMBOL = 24
_LOAD = 1
_DYNAMIC = 2
_STACK = 0x6474E551
_NEEDED = 1
_STRINGS = 5
_SYMBOLS = 6
_STRINGS_SIZE = 10
_SYMBOL_SIZE = 11
_SONAME = 14
_SHARED_OBJECT = 3
_X86_64 = 62
_READ_WRITE = 6


def driver_alias(soname: str = "") -> bytes:
    """Make a library that passes its calls on to the driver.

    With a `soname`, a process that has loaded it gets it for that name, wherever a library's own path leads.
    """
    needed = b"\0libcuda.so.1\0"
    strings = needed + soname.encode() + b"\0"
    strings += bytes(-len(strings) % 8)
    symbols_at = _HEADER + 3 * _SEGMENT
    strings_at = symbols_at + _SYMBOL
    table_at = strings_at + len(strings)
    tags = {_NEEDED: 1, _STRINGS: strings_at, _SYMBOLS: symbols_at, _STRINGS_SIZE: len(strings), _SYMBOL_SIZE: _SYMBOL}
    if soname:
        tags[_SONAME] = len(needed)
    table = b"".join(struct.pack("<qQ", *entry) for entry in (*tags.items(), (0, 0)))
    segments = ((_LOAD, 0, table_at + len(table), 4096), (_DYNAMIC, table_at, len(table), 8), (_STACK, 0, 0, 16))
    return b"".join(
        [
            b"\x7fELF\2\1\1".ljust(16, b"\0"),
            struct.pack("<2HI3QI6H", _SHARED_OBJECT, _X86_64, 1, 0, _HEADER, 0, 0, _HEADER, _SEGMENT, 3, 0, 0, 0),
            *(struct.pack("<2I6Q", kind, _READ_WRITE, at, at, at, size, size, to) for kind, at, size, to in segments),
            bytes(_SYMBOL),
            strings,
            table,
        ]
    )
