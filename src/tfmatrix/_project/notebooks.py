"""The code of a notebook. Its outputs may be large, so it is read as a stream."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tfmatrix._core.streams import CHUNK, as_file, text_stream

MAX_CODE = 5_000_000
"""So many characters of a script or a notebook are read."""

_PLACE = re.compile(r"(?:worksheets\.item\.)?cells\.item(?:\.(cell_type|source|input)(?:\.item)?)?")
_MAX_DEPTH = 100


def _plain_chunks(path: Path) -> Iterator[bytes]:
    """Yield the file's ASCII bytes.

    One emoji would make a text take four times the memory, and only ASCII matters. Python writes NaN in JSON.
    """
    with path.open("rb") as file:
        stream = text_stream(file)
        while text := stream.read(CHUNK):
            plain = (text + stream.readline(CHUNK)).encode("ascii", "replace")
            yield re.sub(rb"NaN|Infinity", b"0", re.sub(rb"\\u[dD]", rb"\\u0", plain))


def _places(events: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, str, Any]]:
    """Yield each JSON event with its path. ijson's own paths could fill the memory before their depth is seen."""
    paths = list[str]()
    place = ""
    for event, value in events:
        if event == "map_key":
            place = f"{paths[-1]}.{value[:20]}".removeprefix(".")
            continue
        if event.startswith("end_"):
            place = paths.pop()
        yield place, event, value
        if event.startswith("start_"):
            paths.append(place)
            place += ".item"
            if len(paths) > _MAX_DEPTH:
                raise ValueError("it is nested too deeply")


def notebook_code(path: Path) -> str:
    """Read the code of a notebook of nbformat 3 or 4. Raise ValueError if it is not JSON."""
    import ijson  # most commands read no notebook

    code = list[str]()
    cell = list[str]()
    kind = ""
    size = 0
    try:
        for place, event, value in _places(ijson.basic_parse(as_file(_plain_chunks(path)), CHUNK, use_float=True)):
            if size > MAX_CODE or not (found := _PLACE.fullmatch(place)):
                continue
            if found[1] == "cell_type":
                kind = value
            elif found[1] and event == "string":
                cell.append(value[:MAX_CODE])
                size += len(cell[-1]) + 1
            elif not found[1] and event == "end_map":
                if kind == "code":
                    code.append("".join(cell))
                cell = []
                kind = ""
    except ijson.JSONError:
        raise ValueError("it is not JSON") from None
    return re.sub(r"\r\n?", "\n", "\n".join(code))
