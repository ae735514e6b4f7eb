"""Mark TensorFlow's element-wise kernels for sm_90 in place of sm_90a. _compat/retargeting.py says why.

Each kernel is PTX in an LZ4 block, near whose start the letter stands as a literal. A space takes its place, so no size
or offset changes. NVIDIA's own libraries are never touched, as their licence forbids it.
"""

import base64
import hashlib
import mmap
import re
import shutil
from pathlib import Path

from tfmatrix._core.errors import StepError
from tfmatrix._core.stored import write_whole
from tfmatrix.probe._fatbins import ptx_for_one_architecture

LIBRARY = "tensorflow/libtensorflow_cc.so.2"

_HEAD_OF_A_KERNEL = 600
_NOTICE = f"""\
tfmatrix has changed the file {LIBRARY} of this package.
In each of its element-wise GPU kernels, the line ".target sm_90a" now reads ".target sm_90 ". Nothing else differs.
"""


def _change_kernels(library: Path) -> None:
    with library.open("r+b") as file:
        starts = list(ptx_for_one_architecture(file))
        with mmap.mmap(file.fileno(), 0) as content:
            for start in starts:
                found = content.find(b"90a", start, start + _HEAD_OF_A_KERNEL)
                if found >= 0:
                    content[found + 2] = ord(" ")
        file.seek(0)
        if not starts or any(True for _ in ptx_for_one_architecture(file)):
            raise StepError(
                f"the kernels in {library.name} are not as tfmatrix knows them, so they cannot be retargeted"
            )


def _record_line(site_packages: Path, name: str) -> str:
    with (site_packages / name).open("rb") as file:
        digest = base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{(site_packages / name).stat().st_size}\n"


def retarget(prefix: Path) -> None:
    """Change the TensorFlow that is unpacked under the prefix, and say so in its own files."""
    library = next(prefix.glob(f"lib/python*/site-packages/{LIBRARY}"))
    site_packages = library.parents[1]
    own_copy = library.with_suffix(".partial")
    shutil.copyfile(library, own_copy)  # the file itself is a hard link to the cache
    _change_kernels(own_copy)
    shutil.copystat(library, own_copy)
    own_copy.replace(library)

    (about,) = site_packages.glob("tensorflow-[0-9]*.dist-info")
    write_whole(about / "CHANGED", _NOTICE.encode())
    others = re.sub(rf"(?m)^{re.escape(LIBRARY)},.*\n", "", (about / "RECORD").read_text(encoding="utf-8"))
    ours = (_record_line(site_packages, name) for name in (LIBRARY, f"{about.name}/CHANGED"))
    write_whole(about / "RECORD", "".join([others, *ours]).encode())
