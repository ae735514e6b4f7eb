"""Import each package that was asked for, with TensorFlow. A resolver cannot tell whether they work together."""

import csv
import importlib
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Dict, List

from ._checks import ON_CPU, CheckFailedError, Context, check, shortened
from ._tensorflow import tensorflow

_NOT_THE_PACKAGE = re.compile(r"_.*|tests?|testing|docs?|examples?|scripts?|benchmarks?|samples?|setup|conftest|build")
_NO_FAULT = re.compile(r"DISPLAY|connect to .{0,10}display|File system for gs already registered", re.IGNORECASE)
"""It needs a screen, or it is the plug-in that TensorFlow has already loaded by itself."""


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "", name).lower()


def modules_in(name: str, files: List[str]) -> List[str]:
    """Return the modules that a user would import: the one that is named like the distribution, or else all."""
    sources = [file.split("/") for file in files if re.fullmatch(r"(\w+/)*\w+(\.py|(\.[\w-]+)?\.so)", file)]
    packages = {tuple(parts[:-1]) for parts in sources if parts[-1].startswith("__init__.") and parts[:-1]}
    outermost = {one for one in packages if not any(one[:end] in packages for end in range(1, len(one)))}
    singles = {(parts[0].partition(".")[0],) for parts in sources if len(parts) == 1}
    modules = sorted(".".join(one) for one in outermost | singles if not any(map(_NOT_THE_PACKAGE.fullmatch, one)))
    named_alike = [one for one in modules if _plain(one) == _plain(name)]
    return named_alike or [one for one in modules if _plain(one) in _plain(name)] or modules[:3]


def _installed() -> Dict[str, Path]:
    folders = (info for root in filter(None, sys.path) for info in sorted(Path(root).glob("*.dist-info")))
    return {_plain(info.name.partition("-")[0]): info for info in folders}


@check("packages", ON_CPU, when=lambda expected, place: "packages" in expected)
def packages(context: Context) -> str:
    tensorflow()
    scratch = tempfile.mkdtemp()
    installed = _installed()
    failures = []
    os.environ.update(HOME=scratch, NUMBA_CACHE_DIR=scratch, MPLBACKEND="agg")  # the probe's user has no home
    from_source = [info.name.partition("-")[0] for info in installed.values() if (info / "direct_url.json").exists()]
    names = list(dict.fromkeys(context.expected["packages"] + from_source))
    for name in names:
        record = installed.get(_plain(name), Path(scratch)) / "RECORD"
        files = []
        if record.exists():
            files = [row[0] for row in csv.reader(record.read_text("utf-8").splitlines()) if row]
        for module in modules_in(name, files) if files else [name.replace("-", "_")]:
            print("importing", module, "of", name, file=sys.stderr, flush=True)  # in case it kills the process
            try:
                importlib.import_module(module)
            except (Exception, SystemExit) as error:
                if not _NO_FAULT.search(str(error)):
                    failures.append(f"{name} does not import: {shortened(f'{type(error).__name__}: {error}', 450)}")
                break
    if failures:
        raise CheckFailedError("package-import-failed", "\n".join(failures))
    return shortened("imported " + ", ".join(names))
