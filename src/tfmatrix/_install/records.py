"""Check unpacked wheels against their RECORD files, which list each file with its hash."""

import base64
import csv
import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def _is_as_recorded(path: Path, recorded: str) -> bool:
    algorithm, _, digest = recorded.partition("=")
    try:
        with path.open("rb") as file:
            if algorithm not in hashlib.algorithms_guaranteed:  # some files are listed with no hash
                return True
            found = hashlib.file_digest(file, algorithm).digest()
    except OSError:
        return False
    return digest.rstrip("=") in (base64.urlsafe_b64encode(found).decode().rstrip("="), found.hex())


def _damaged_file(record: Path) -> str | None:
    if not record.is_file():
        return str(record)
    with record.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        rows = [row for row in csv.reader(file) if len(row) > 1 and not row[0].endswith((".pyc", "/"))]
    return next((name for name, recorded, *_ in rows if not _is_as_recorded(record.parents[1] / name, recorded)), None)


def first_damaged_file(prefix: Path) -> str | None:
    """Return a file under the prefix that is missing, or is not the one that its wheel has."""
    records = [folder / "RECORD" for folder in prefix.glob("lib*/python*/site-packages/*.dist-info")]
    with ThreadPoolExecutor(4) as pool:
        return next(filter(None, pool.map(_damaged_file, records)), None)
