"""read_setup.py PYTHON...   Run ./setup.py as each Python would, and print what it passes to setup(), as JSON.

It runs in a container that has no network. A module that is not there gets a stand-in.
"""

import json
import os
import runpy
import sys
import warnings
from collections import namedtuple
from typing import Any, NoReturn
from unittest.mock import MagicMock

import setuptools  # type: ignore[import-untyped]

_MAX_STAND_INS = 30
_VersionInfo = namedtuple("_VersionInfo", "major minor micro releaselevel serial")


class _Called(BaseException):
    pass


def _setup(**arguments: Any) -> NoReturn:
    raise _Called(arguments)


def _texts(value: Any) -> list[str]:
    return value.splitlines() if isinstance(value, str) else [str(one) for one in value or ()]


def _arguments() -> dict[str, Any]:
    for _ in range(_MAX_STAND_INS):
        try:
            runpy.run_path("setup.py", run_name="__main__")
        except ModuleNotFoundError as error:
            sys.modules[str(error.name)] = MagicMock(__path__=[], __spec__=None, __version__="99")
        except _Called as call:
            given = call.args[0]
            extras = {name: _texts(lines) for name, lines in (given.get("extras_require") or {}).items()}
            return {"install_requires": _texts(given.get("install_requires")), "extras_require": extras}
        else:
            break
    raise RuntimeError("it does not call setup()")


def main() -> None:
    pythons, answers = sys.argv[1:], os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    setuptools.setup = sys.modules["distutils.core"].setup = _setup  # type: ignore[attr-defined]
    sys.argv, sys.path[0] = ["setup.py", "egg_info"], os.getcwd()  # noqa: PTH109
    for python in pythons:
        if not os.fork():
            sys.version_info = _VersionInfo(3, int(python.partition(".")[2]), 9, "final", 0)  # type: ignore[assignment]
            sys.version = f"{python}.9"
            print(json.dumps([python, _arguments()]), file=answers, flush=True)
            os._exit(0)
        os.wait()


main()
