"""The reusable workflow's own tfmatrix commands, in order, on real images and a registry with a password.

All jobs share one folder and engine, as on one self-hosted runner. There is no GPU here, so once the GPU job has
been seen to refuse, it is run again with `--gpu off` and the images are published as preflight only.
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

pytestmark = [pytest.mark.engine, pytest.mark.slow]

JOBS = yaml.safe_load((Path(__file__).parents[2] / ".github/workflows/images.yml").read_text())["jobs"]


class Runner:
    def __init__(self, folder, scratch, server):
        self.folder = folder
        self.output = scratch / "output"
        self.environment = os.environ | {
            "PATH": f"{folder.program.parent}:{os.environ['PATH']}",
            "DOCKER_CONFIG": server.login(),
            "RUNNER_TEMP": str(scratch),
            "GITHUB_OUTPUT": str(self.output),
            "GITHUB_STEP_SUMMARY": str(scratch / "summary"),
            "TFMATRIX_REPOSITORY": server.repository.replace("team", "Team"),
            "MATRIX": "./matrix.yaml",
            "ALLOW_PREFLIGHT": "yes",
            "PIP_EXTRA_INDEX_URL": "",  # as GitHub gives a secret that was not passed
        }

    def shell(self, script, exit_code=0, **variables):
        command = ["bash", "-eo", "pipefail", "-c", script]
        environment = self.environment | variables
        done = subprocess.run(command, cwd=self.folder.path, env=environment, capture_output=True, text=True)
        assert done.returncode == exit_code, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout

    def job(self, name, exit_code=0, edit=str, upload="", **variables):
        """Runs the job's tfmatrix steps, and gives the matrix among its outputs."""
        self.output.write_text("")
        for step in JOBS[name]["steps"]:
            if re.search(r"(?m)^tfmatrix ", step.get("run", "")):
                assert (self.environment | variables).keys() >= step.get("env", {}).keys()
                self.shell(edit(step["run"]), exit_code, **variables)
        if upload:
            (self.folder.path / "results" / upload).mkdir(parents=True)
            shutil.move(self.folder.workspace.report_file, self.folder.path / "results" / upload)
        outputs = dict(line.split("=", 1) for line in self.output.read_text().splitlines())
        jobs = json.loads(outputs["jobs"]) if outputs.get("any") == "true" else []
        return [dict(zip(("name", "cells", "runner"), job, strict=True)) for job in jobs]


def test_build_validate_publish_and_pull(real, engine, new_registry, tmp_path):
    server = new_registry(password=True)
    runner = Runner(real, tmp_path, server)
    matrix = real.workspace.matrix_file
    lock = real.workspace.lock_file
    saved = {path: path.read_text() for path in (matrix, lock)}
    matrix.write_text(saved[matrix].replace("python: 3.10", "python: [3.9, 3.10]"))

    def plan(**variables):
        return runner.job("plan", edit=lambda run: run.replace("github", "github --cells-per-job 1"), **variables)

    try:
        real.workspace.report_file.unlink()  # as a checkout does
        shards = plan(UPGRADE="", SKIP="yes")
        assert len(shards) == 2
        for shard in shards:
            runner.job("build", upload=f"cpu-{shard['name']}", CELLS=shard["cells"])
        (job,) = runner.job("passed", RUNNERS='["t4"]')
        assert job["runner"] == "t4"
        assert job["cells"].split() == [shard["cells"] for shard in shards]
        runner.job("validate", exit_code=3, CELLS=job["cells"])
        runner.job("validate", edit=lambda run: run.replace("require", "off"), upload="gpu", CELLS=job["cells"])
        runner.shell("tfmatrix publish --report results", exit_code=1)
        runner.job("publish")

        published = json.loads(real.workspace.report_file.read_text())["cells"]
        assert [(cell["status"], cell["published"]) for cell in published] == [("preflight-passed", True)] * 2
        assert (tmp_path / "summary").read_text().count("docker pull") == 2
        assert (real.path / "build/published.sha256").read_text().count(f"  {server.repository}\n") == 2
        assert plan(UPGRADE="", SKIP="yes") == []
        assert len(plan(UPGRADE="", SKIP="yes", ALLOW_PREFLIGHT="")) == 2

        built = published[0]
        assert built["image_id"] not in {image["Id"] for image in engine.api.images()}
        pulled = json.loads(runner.shell(f"tfmatrix pull {server.repository} --python 3.9 --gpu T4 --json"))
        (again,) = json.loads(runner.shell(f"tfmatrix validate --image {pulled['image']} --json"))["cells"]
        assert again["digest"] == built["digest"]
        assert again["image_id"] == built["image_id"]
        assert again["status"] == "preflight-passed"
        assert again["cudnn_loaded"] == "8.5.0"
        runner.shell(f"tfmatrix pull {server.repository} --python 3.9 --gpu T4 --validate", exit_code=3)
        engine.api.remove_image(pulled["image"])
    finally:
        for path, text in saved.items():
            path.write_text(text)
