"""How fast a matrix is expanded, and a repository or a log is read."""

import json
from pathlib import Path
from statistics import median

from benchmarks.measure import TFMATRIX, Figures, medians, run
from tfmatrix._core.stored import write_whole

_BAKE = """
group "default" { targets = ["cell"] }
target "cell" {
  name = replace("tf${tensorflow}-py${python}-cuda${cuda}-cudnn${cudnn}", ".", "_")
  matrix = %s
  args = { TENSORFLOW = tensorflow, PYTHON = python, CUDA = cuda, CUDNN = cudnn }
  tags = ["tfmatrix:tf${tensorflow}-py${python}-cuda${cuda}-cudnn${cudnn}"]
}
"""


def _plan(folder: Path, axes: dict[str, list[str]]) -> list[str | Path]:
    (folder / "plan.yaml").write_text(json.dumps({"matrix": axes}), encoding="utf-8")
    return [*TFMATRIX, "plan", "--json", "-f", folder / "plan.yaml"]


def _reading(folder: Path, figures: Figures) -> None:
    """Each script has 200 lines, and each notebook 100 kB of output."""
    script = (
        "import tensorflow as tf\nimport numpy as np\n" + "x = tf.layers.dense(np.ones((2, 3)), 4)  # a layer\n" * 198
    )
    notebook = json.dumps({"cells": [{"cell_type": "code", "source": [script], "outputs": ["a" * 100_000]}]})
    for scripts in (2, 200, 2000):
        project = folder / str(scripts)
        write_whole(project / "requirements.txt", b"tensorflow==1.15.5")
        for number in range(scripts):
            name, text = (f"{number}.py", script) if number % 10 else (f"{number}.ipynb", notebook)
            write_whole(project / f"part{number // 20}" / name, text.encode())
        command = (*TFMATRIX, "init", "--force", "--from", project, "-f", project / "matrix.yaml")
        done = sorted((run(*command) for _ in range(3)), key=lambda one: one.seconds)[1]
        figures.add(f"init: seconds and MB for {scripts} files", [round(done.seconds, 2), round(done.megabytes)])


def _explaining(folder: Path, figures: Figures) -> None:
    """Each log is of a training that prints a line for each step, and then runs out of memory."""
    failure = "ResourceExhaustedError: OOM when allocating tensor with shape[64,512,56,56] and type float\n"
    for steps in (10, 300_000):
        lines = (f"{step}/{steps} [=======>......] - ETA: {steps - step}s - loss: 0.{step}\n" for step in range(steps))
        log = folder / "train.log"
        log.write_text("".join([*lines, failure]), encoding="utf-8")
        seconds = median(run(*TFMATRIX, "doctor", log, exit_code=1).seconds for _ in range(3))
        figures.add(f"doctor: seconds for {log.stat().st_size} bytes", seconds)


def measure(folder: Path, figures: Figures) -> None:
    _reading(folder, figures)
    axes = {
        "tensorflow": ["2.18", "2.19", "2.20"],
        "python": ["3.9", "3.10", "3.11", "3.12"],
        "cuda": ["12.5", "12.6"],
        "cudnn": ["9.3", "9.4", "9.5", "9.6", "9.7"],
    }
    (folder / "plan.hcl").write_text(_BAKE % json.dumps(axes), encoding="utf-8")
    ours, bake = _plan(folder, axes), ["docker", "buildx", "bake", "--print", "--file", str(folder / "plan.hcl")]
    figures.add("plan: cells", len(json.loads(run(*ours).stdout)["cells"]))
    figures.add("plan: targets of bake", len(json.loads(run(*bake).stdout)["target"]))
    our_seconds, bake_seconds = medians(15, ours, bake)
    figures.add("plan: seconds, tfmatrix and bake", [round(our_seconds, 3), round(bake_seconds, 3)])
    figures.add("plan: time over bake's", our_seconds / bake_seconds)

    for cudnns in (5, 10, 20):
        axes = {
            "tensorflow": [">=1.14"],
            "python": ["3.8", "3.9", "3.10", "3.11", "3.12"],
            "cuda": ["10.1", "11.2", "11.8", "12.2", "12.3", "12.5", "12.6", "12.9"],
            "cudnn": [f"9.{minor}" for minor in range(cudnns)],
        }
        done = sorted((run(*_plan(folder, axes)) for _ in range(3)), key=lambda one: one.seconds)[1]
        count = sum(map(len, json.loads(done.stdout).values()))
        figures.add(f"plan: seconds and MB for {count} combinations", [round(done.seconds, 2), round(done.megabytes)])

    _explaining(folder, figures)  # last, because a child's peak memory starts at this process's size
