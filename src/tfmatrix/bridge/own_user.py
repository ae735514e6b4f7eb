"""Use the library that keeps other users away from the bridge's ports. Its source is dockerfiles/own-user.c."""

import os
import sys

GUARD = os.path.join(os.path.dirname(os.path.abspath(__file__)), "own-user.so")


def with_guard() -> str:
    """Return a value for LD_PRELOAD."""
    return " ".join(filter(None, [GUARD, os.environ.get("LD_PRELOAD")]))


def start_again_with_guard() -> None:
    """Restart Python with the guard, which works only if it is loaded before the C library.

    Other programs do not inherit it.
    """
    preloaded = os.environ.get("LD_PRELOAD", "")
    if preloaded.startswith(GUARD):
        os.environ["LD_PRELOAD"] = preloaded[len(GUARD) + 1 :]
        if not os.environ["LD_PRELOAD"]:
            del os.environ["LD_PRELOAD"]
    elif os.path.realpath("/proc/self/exe") == os.path.realpath(sys.executable):  # and not embedded
        with open("/proc/self/cmdline", "rb") as command:
            os.execve(sys.executable, command.read().split(b"\0")[:-1], dict(os.environ, LD_PRELOAD=with_guard()))


def guard_port(port: int) -> None:
    import ctypes  # every Python of the cell imports this module, and few come here

    try:
        ctypes.c_int.in_dll(ctypes.CDLL(None), "tfmatrix_bridge_port").value = port
    except ValueError:
        raise RuntimeError(
            f"The bridge does not start, as other users could reach it. Start this program with LD_PRELOAD={GUARD}."
        ) from None
