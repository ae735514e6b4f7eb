"""Import each package that was asked for, with TensorFlow. A resolver cannot tell whether they work together."""

import csv
import importlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Dict, List

from ._checks import ON_CPU, CheckFailedError, Context, check, shortened
from ._tensorflow import tensorflow

_NOT_THE_PACKAGE = re.compile(r"_.*|tests?|testing|docs?|examples?|scripts?|benchmarks?|samples?|setup|conftest|build")
_NO_FAULT = re.compile(r"DISPLAY|connect to .{0,10}display|File system for gs already registered", re.IGNORECASE)
"""It needs a screen, or it is the plug-in that TensorFlow has already loaded by itself."""
_WANTS_A_LOGIN = re.compile(r"credential|authenticat|api[ _-]?(key|token)|log ?in\b|kaggle\.json", re.IGNORECASE)
_FAULTS_OF_CODE = (ImportError, AttributeError, NameError, SyntaxError, TypeError)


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


def _import(module: str, home: str) -> None:
    """Import a module. One that has saved its settings in the home folder reads them next time, so try that too."""
    importlib.import_module(module)
    if module != "keras" and Path(home, "." + module).exists():  # TensorFlow's own checks have imported Keras
        command = [sys.executable, "-c", "import " + module]
        again = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, errors="replace")
        if again.returncode:
            raise RuntimeError("its second import fails: " + again.stderr.strip().rpartition("\n")[2])


@check("packages", ON_CPU, when=lambda expected, place: "packages" in expected)
def packages(context: Context) -> str:
    tensorflow()
    scratch = tempfile.mkdtemp()
    installed = _installed()
    failures = []
    want_a_login = []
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
                _import(module, scratch)
            except (Exception, SystemExit) as error:
                if not isinstance(error, _FAULTS_OF_CODE) and _WANTS_A_LOGIN.search(str(error)):
                    want_a_login.append(name)
                elif not _NO_FAULT.search(str(error)):
                    failures.append(f"{name} does not import: {shortened(f'{type(error).__name__}: {error}', 450)}")
                break
    if failures:
        raise CheckFailedError("package-import-failed", "\n".join(failures))
    detail = "imported " + ", ".join(name for name in names if name not in want_a_login)
    if want_a_login:
        detail = f"not checked without a login: {', '.join(want_a_login)}; {detail}"
    return shortened(detail)
