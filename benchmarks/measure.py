"""Run and time commands, and keep the figures."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from statistics import median

Command = Sequence[str | Path]

CHECKOUT = Path(__file__).parents[1]
TFMATRIX = (Path(sys.executable).with_name("tfmatrix"),)


@dataclass(frozen=True)
class Time:
    seconds: float
    cpu_seconds: float
    """Of the whole machine, so that the engine's and the registry's work counts."""

    def __sub__(self, earlier: "Time") -> "Time":
        return Time(self.seconds - earlier.seconds, self.cpu_seconds - earlier.cpu_seconds)

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.0f} CPU s"


def _now() -> Time:
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_bytes().split()[1:8])
    return Time(time.perf_counter(), (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK"))


def timed(work: Callable[[], object]) -> Time:
    os.sync()
    started = _now()
    work()
    return _now() - started


@dataclass(frozen=True)
class Run:
    time: Time
    megabytes: float
    stdout: str

    @property
    def seconds(self) -> float:
        return self.time.seconds


def run(*command: str | Path, exit_code: int = 0, env: Mapping[str, str] | None = None) -> Run:
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **(env or {})}  # users have bytecode
        started = _now()
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr, env=variables)
        _, status, usage = os.wait4(process.pid, 0)
        took = _now() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode != exit_code:
            sys.exit(f"{' '.join(map(str, command))} exited with {process.returncode}:\n{stderr.read()[-4000:]}")
        return Run(took, usage.ru_maxrss / 1000, stdout.read())


def peak_disk_use(folder: Path, work: Callable[[], Run]) -> tuple[Run, int]:
    before = peak = shutil.disk_usage(folder).used
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        while not wait([future], 0.5).done:
            peak = max(peak, shutil.disk_usage(folder).used)
    return future.result(), peak - before


def medians(rounds: int, *commands: Command) -> list[float]:
    """Seconds for each command. They take turns, so that a slow spell falls on all alike."""
    times = [[run(*command).seconds for command in commands] for _ in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]


class Figures:
    """The figures of a run. They are printed and saved as they come, because a run can take most of an hour."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._figures: dict[str, object] = {}

    def add(self, name: str, value: object) -> None:
        self._figures[name] = round(value, 3) if isinstance(value, float) else value
        print(f"{name}: {self._figures[name]}", flush=True)
        self._path.parent.mkdir(exist_ok=True)
        self._path.write_text(json.dumps(self._figures, indent=2, default=str) + "\n", encoding="utf-8")
