"""Find NVIDIA's wheels that have overwritten each other's files, as those of CUDA 12 and CUDA 13 do."""

import sys
from pathlib import Path
from typing import Dict, Iterable, List

from ._checks import ON_CPU, CheckFailedError, Context, check

OVERWRITTEN = "cuda-wheels-overwritten"


def overwritten_wheels(folders: Iterable[Path]) -> List[str]:
    """Describe each set of wheels that list the same library, given folders such as site-packages."""
    owners: Dict[Path, List[str]] = {}
    for folder in dict.fromkeys(folder.resolve() for folder in folders):
        for record in sorted(folder.glob("nvidia_*.dist-info/RECORD")):
            wheel = record.parent.stem.replace("-", " ").replace("_", "-")
            for line in record.read_text("utf-8", "replace").splitlines():
                name = line.partition(",")[0]
                if ".so" in name:
                    owners.setdefault(folder / name, []).append(wheel)
    return sorted({" and ".join(wheels) for wheels in owners.values() if len(wheels) > 1})


@check("cuda-wheels", ON_CPU, when=lambda expected, place: "tensorflow" not in expected)
def cuda_wheels(context: Context) -> str:
    clashes = overwritten_wheels(map(Path, filter(None, sys.path)))
    if clashes:
        raise CheckFailedError(OVERWRITTEN, "these have overwritten each other's files: " + "; ".join(clashes))
    return "no two of NVIDIA's wheels have the same library"
