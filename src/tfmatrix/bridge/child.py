"""Start the new TensorFlow's process, talk to it, and end the program if it dies."""

import atexit
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from typing import Any, Dict, List

from .own_user import with_guard

NEW_JOB = "bridge"
OLD_JOB = "localhost"
"""Of two equal devices, TensorFlow takes the one whose name comes first. `localhost` is also the job of an ordinary
session, so a graph that was saved here runs anywhere."""


def say(text: str) -> None:
    print("tfmatrix: " + text, file=sys.stderr, flush=True)


@lru_cache(maxsize=None)
def say_once(text: str) -> None:
    say(text)


def free_ports() -> List[int]:
    with socket.socket() as one, socket.socket() as other:
        one.bind(("127.0.0.1", 0))
        other.bind(("127.0.0.1", 0))
        return [one.getsockname()[1], other.getsockname()[1]]


def _pass_proxies_by() -> None:
    """Keep gRPC from sending the calls between the two processes to the user's proxy."""
    if any(os.environ.get(name) for name in ("grpc_proxy", "https_proxy", "http_proxy")):
        names = ["no_proxy"]
        if "no_grpc_proxy" in os.environ:
            names.append("no_grpc_proxy")
        for name in names:
            others = os.environ.get(name, os.environ.get(name.upper()))
            os.environ[name] = ",".join(filter(None, [others, "127.0.0.1"]))


def _environment() -> Dict[str, str]:
    """Return the server's variables. Its warnings are off, as it would give one at the end of every epoch."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON") and name != "TF_CONFIG"}
    if kept.pop("TF_DETERMINISTIC_OPS", "") in ("1", "true"):  # the new release would refuse every unseeded random op
        say_once("TF_DETERMINISTIC_OPS has no effect on TensorFlow 1.14 and 1.15, and none through the bridge.")
    if os.environ.get("TFMATRIX_BYTECODE_OF") == sys.prefix:  # a container cannot write to the folder
        kept["PYTHONPYCACHEPREFIX"] = os.path.join(os.environ["TFMATRIX_BYTECODE"], "bridge")
    return {"TF_CPP_MIN_LOG_LEVEL": "2", **kept, "PYTHONNOUSERSITE": "1", "LD_PRELOAD": with_guard()}


class Child:
    def __init__(self) -> None:
        _pass_proxies_by()
        (orders, self._orders) = os.pipe()
        (reader, answers) = os.pipe()
        self.parent = os.getpid()
        self._answers = os.fdopen(reader)
        script = os.path.join(os.path.dirname(__file__), "server.py")
        self._process = subprocess.Popen(
            [os.path.join(sys.prefix, "bridge/bin/python"), "-P", script, *map(str, (orders, answers, self.parent))],
            env=_environment(),
            cwd="/",
            stdin=subprocess.DEVNULL,
            pass_fds=[orders, answers],
            start_new_session=True,
        )
        os.close(orders)
        os.close(answers)
        atexit.register(self._say_goodbye)
        self._watch = threading.Thread(target=self._end_with_it, daemon=True)
        self._watch.start()
        self.about = self._answer()

    def _say_goodbye(self) -> None:
        """Tell the server to end. It stays until this process is gone, as sessions are closed last of all."""
        if os.getpid() == self.parent:
            with suppress(OSError):
                os.write(self._orders, b"goodbye\n")

    def _end_with_it(self) -> None:
        """End the program if the server dies. A session would wait for the server for ever."""
        status = self._process.wait()
        if status < 0:
            how = f"was killed by {signal.Signals(-status).name}"
        else:
            how = f"ended with status {status}"
        if status == -signal.SIGKILL:
            hint = "The system may have run out of memory."
        else:
            hint = "Its last words are above."
        with suppress(Exception):
            sys.stdout.flush()
            say(f"error: the bridge's TensorFlow {how}, so the program ends too. {hint}")
        os._exit(1)

    def _answer(self) -> Dict[str, Any]:
        line = self._answers.readline()
        if not line:
            self._watch.join()
        return dict(json.loads(line))

    def start_server(self, cluster: Dict[str, List[str]], port: int, config: bytes) -> None:
        order = {"cluster": cluster, "job": NEW_JOB, "port": port, "config": config.hex()}
        os.write(self._orders, json.dumps(order).encode() + b"\n")
        self._answer()
