"""python -m tfmatrix._install RECIPE ROOT SCRATCH [--in-container]

Puts the files of one layer under ROOT. The mirrors come from the environment, and SCRATCH is deleted afterwards.
"""

import errno
import os
import shutil
import sys
from functools import partial
from pathlib import Path

from tfmatrix._core.errors import DiskFullError, TfmatrixError
from tfmatrix._core.host_settings import MIRROR_ARGS, HostSettings
from tfmatrix._install.conda_install import Conda
from tfmatrix._install.image_parts import ImageInstaller
from tfmatrix._install.recipe import recipe_from_json
from tfmatrix._install.uv_install import Uv


def main() -> int:
    recipe, root, scratch = map(Path, sys.argv[1:4])
    host = HostSettings(None, {name: os.environ[name] for name in MIRROR_ARGS if os.environ.get(name)})
    say = partial(print, flush=True)
    uv = Uv(scratch / "uv", host, None, say)
    conda = Conda(scratch / "conda", host)
    try:
        os.chdir(recipe.parent)
        for folder in (root, scratch):
            folder.mkdir(parents=True, exist_ok=True)
        installer = ImageInstaller(root, scratch, uv, conda, "--in-container" in sys.argv)
        installer.install(recipe_from_json(recipe.read_bytes()))
    except (TfmatrixError, OSError) as error:
        is_full = isinstance(error, DiskFullError)  # the caller knows whose disk it is
        say(OSError(errno.ENOSPC, "No space left on device") if is_full else error)
        if isinstance(error, TfmatrixError):
            return error.exit_code
        return 1
    shutil.rmtree(scratch)
    return 0


os._exit(main())  # Python can crash if it shuts down while one of rattler's threads is still at work
