"""The code of a notebook. Its outputs may be large, so it is read as a stream."""

import re
from collections.abc import Iterator
from pathlib import Path

from tfmatrix._core.streams import CHUNK, as_file, text_stream

MAX_CODE = 5_000_000
"""So many characters of a script or a notebook are read."""

_PLACE = re.compile(r"(?:worksheets\.item\.)?cells\.item(?:\.(cell_type|source|input)(?:\.item)?)?")
_MAX_DEPTH = 100


def _plain_chunks(path: Path) -> Iterator[bytes]:
    """One emoji would make a text take four times the memory, and only ASCII matters. Python writes NaN in JSON."""
    with path.open("rb") as file:
        stream = text_stream(file)
        while text := stream.read(CHUNK):
            plain = (text + stream.readline(CHUNK)).encode("ascii", "replace")
            yield re.sub(rb"NaN|Infinity", b"0", re.sub(rb"\\u[dD]", rb"\\u0", plain))


def notebook_code(path: Path) -> str:
    """Of nbformat 3 or 4. Raises ValueError if it is not JSON."""
    import ijson  # most commands read no notebook

    code, cell, kind, size = list[str](), list[str](), "", 0
    try:
        for place, event, value in ijson.parse(as_file(_plain_chunks(path)), use_float=True):
            if place.count(".") > _MAX_DEPTH:
                raise ValueError("it is nested too deeply")
            if size > MAX_CODE or not (found := _PLACE.fullmatch(place)):
                continue
            if found[1] == "cell_type":
                kind = value
            elif found[1] and event == "string":
                cell.append(value[:MAX_CODE])
                size += len(cell[-1]) + 1
            elif not found[1] and event == "end_map":
                code += ["".join(cell)] if kind == "code" else []
                cell, kind = [], ""
    except ijson.JSONError:
        raise ValueError("it is not JSON") from None
    return re.sub(r"\r\n?", "\n", "\n".join(code))
