"""Publishing, with a real engine and registry. The images are tiny, and their reports are made up to suit."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import time
from dataclasses import replace
from pathlib import Path

import pytest
import requests

from tfmatrix._core.cells import Cell
from tfmatrix._core.results import Report, Result, Status
from tfmatrix._engine.containers import Finished
from tfmatrix._engine.credentials import open_registry
from tfmatrix._lock.lock_file import read_lock
from tfmatrix._publish.catalog import read_catalog
from tfmatrix._render.stages import inputs_key
from tfmatrix._validate.probe_report import read_result

pytestmark = pytest.mark.engine

SHIPPED = Path(__file__).parents[2]
OLD = "tf2.15.1-py3.11-cuda12.9-cudnn8.9"
NEW = "tf2.19.1-py3.12-cuda12.5-cudnn9.3"
GPUS = {"Tesla T4": "7.5", "NVIDIA A100": "8.0"}


class Team:
    def __init__(self, engine, server, folder):
        self.engine = engine
        self.server = server
        self.folder = folder
        self.images = []
        self.registry = open_registry(server.repository)

    def image(self, cell_id, size=100):
        tar = io.BytesIO()
        with tarfile.open(fileobj=tar, mode="w") as archive:
            entry = tarfile.TarInfo("noise")
            entry.size = size
            archive.addfile(entry, io.BytesIO(os.urandom(size)))
        name = self.server.repository
        own = f"own-{len(self.images)}"  # on the containerd store, an import deletes the image that had its tag
        self.engine.api.import_image_from_data(tar.getvalue(), name, own, [f"LABEL io.tfmatrix.cell={cell_id}"])
        self.images.append(self.engine.api.inspect_image(f"{name}:{own}")["Id"])
        self.engine.api.tag(self.images[-1], name, cell_id)
        return self.images[-1]

    def result(self, cell_id, gpu="Tesla T4", image_id=None, **changes):
        status = Status.GPU_VALIDATED if gpu else Status.PREFLIGHT_PASSED
        inputs = inputs_key(Cell.from_id(cell_id), read_lock(SHIPPED / "matrix.lock"))
        facts = {"status": status, "device_name": gpu, "compute_capability": GPUS.get(gpu), "inputs": inputs}
        return Result(cell_id, "image", image_id or self.image(cell_id), checks=(), **facts | changes)

    def start(self, results, *options):
        folder = self.folder / str(len(list(self.folder.iterdir())))
        (folder / "build").mkdir(parents=True)
        for name in ("matrix.yaml", "matrix.lock"):
            shutil.copy(SHIPPED / name, folder)
        (folder / "build/report.json").write_text(json.dumps(Report(tuple(results), (), {}).to_json()))
        command = [sys.executable, "-m", "tfmatrix", "publish", "--repository", self.server.repository, *options]
        return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def publish(self, results, *options, exit_code=0):
        process = self.start(results, *options)
        output = process.communicate()[0]
        assert (process.returncode, "Traceback" in output) == (exit_code, False), output
        return output

    def named(self, tag):
        """The ID, as its publisher had it, of the image that a tag names."""
        digest = self.registry.digest_of(tag)
        return next((entry.image_id for entry in read_catalog(self.registry).entries if entry.digest == digest), digest)


@pytest.fixture
def new_team(engine, new_registry, tmp_path):
    teams = []

    def make(**options):
        teams.append(Team(engine, new_registry(**options), tmp_path))
        return teams[-1]

    yield make
    for image_id in {image_id for team in teams for image_id in team.images}:
        subprocess.run(["docker", "rmi", "--force", image_id], capture_output=True)


def test_only_fresh_passes_on_a_gpu_go_by_default(new_team):
    team = new_team()
    for result, why in [
        (team.result(NEW, None), "preflight only"),
        (team.result(NEW, status=Status.FAILED), "it failed"),
        (team.result(NEW, inputs="another"), "stale"),
        (team.result("tf2.19.1-py3.9-cuda12.5-cudnn9.3"), "no longer has this cell"),
        (team.result(NEW, image_id="sha256:" + "0" * 64), "neither on this engine nor"),
    ]:
        assert why in team.publish([result], exit_code=1)
    passed = team.result(NEW)
    failed = team.result(NEW, "NVIDIA A100", passed.image_id, status=Status.FAILED)
    assert "it failed" in team.publish([passed, failed], "--allow-preflight", exit_code=1)
    assert team.registry.tags() == []


def test_tags_never_move_to_a_lesser_image_and_validations_merge(new_team):
    team = new_team()
    old = team.result(OLD)
    new = team.result(NEW, None)
    rebuilt = team.result(OLD, None)
    team.publish([old])
    assert "no GPU was used" in team.publish([new, rebuilt], "--allow-preflight")
    assert [team.named(tag) for tag in ("latest", "tf2.15", OLD, "tf2.19")] == [old.image_id] * 3 + [new.image_id]

    team.engine.api.remove_image(new.image_id, force=True)
    team.publish([team.result(NEW, gpu, new.image_id) for gpu in GPUS])
    assert team.named("latest") == new.image_id
    entry = next(entry for entry in read_catalog(team.registry).entries if entry.id == NEW)
    assert {validation.device_name for validation in entry.validations} == {None, *GPUS}
    assert "tensorflow==2.19.1" in entry.packages


def test_a_tag_moved_behind_our_back_changes_nothing(new_team, cli):
    team = new_team()
    result = team.result(NEW)
    repository = team.server.repository
    intruder = team.image(NEW)  # takes the local tag
    team.publish([result])
    assert team.named(NEW) == result.image_id

    team.engine.api.tag(intruder, repository, "latest")
    team.engine.api.push(repository, "latest")
    team.engine.api.remove_image(result.image_id, force=True)
    pulled = json.loads(cli("pull", repository, "--gpu", "T4", "--json").stdout)
    assert team.engine.api.inspect_image(pulled["image"])["Id"] == result.image_id

    forged = team.result(OLD, digest=team.registry.digest_of("latest"))
    assert "is not the image that was validated" in team.publish([forged], exit_code=1)
    assert "latest named an image that is not in the catalog" in team.publish([result])
    assert team.named("latest") == result.image_id


def test_an_image_that_is_not_what_the_catalog_says_is_refused(new_team, cli):
    team = new_team()
    team.publish([team.result(NEW, image_id=team.image(OLD))])
    result = cli("pull", team.server.repository, "--gpu", "T4")
    assert (result.exit_code, result.stdout, "Do not use it" in result.stderr) == (1, "", True), result.stderr


def test_a_wrong_password_is_named_and_not_shown(new_team, monkeypatch):
    team = new_team(password=True)
    result = team.result(NEW)
    monkeypatch.setenv("DOCKER_CONFIG", team.server.login("hunter2"))
    output = team.publish([result], exit_code=3)
    assert "docker login" in output
    assert "hunter2" not in output
    monkeypatch.setenv("DOCKER_CONFIG", team.server.login())
    team.publish([result])
    assert open_registry(team.server.repository).digest_of("latest")


def test_a_registry_killed_in_mid_push_is_a_failure_that_can_be_repeated(new_team):
    team = new_team()
    old = team.result(OLD)
    new = team.result(NEW, image_id=team.image(NEW, 100_000_000))
    team.publish([old])
    before = read_catalog(team.registry)
    process = team.start([new])
    while not any(part.stat().st_size > 1000 for part in team.server.folder.glob("data/**/_uploads/*/data")):
        assert process.poll() is None
        time.sleep(0.005)
    team.server.kill()
    assert "cannot be reached" in process.communicate()[0]
    assert process.returncode == 3

    team.server.start()
    assert read_catalog(team.registry) == before
    assert team.named("latest") == old.image_id
    team.publish([new])
    after = read_catalog(team.registry)
    team.publish([new])
    assert read_catalog(team.registry) == after
    assert team.named("latest") == new.image_id


def test_a_corrupt_catalog_stops_a_publish_until_it_is_repaired(new_team):
    team = new_team()
    old = team.result(OLD)
    new = team.result(NEW)
    team.publish([old])
    team.publish([new])
    tags = team.registry.tags()
    newest = read_catalog(team.registry).versions[0]
    team.server.blob_file(newest[-16:]).write_text("{}")
    lesser = team.result(NEW, None)
    assert f"{newest} is damaged" in team.publish([lesser], "--allow-preflight", exit_code=3)
    assert team.registry.tags() == tags

    digest = team.registry.digest_of("tf2.19")
    team.publish([lesser], "--allow-preflight", "--repair")
    assert team.registry.digest_of("tf2.19") == digest
    team.publish([new])
    catalog = read_catalog(team.registry)
    assert len(catalog.entries) == 3
    assert catalog.unreadable == {}
    assert team.named("latest") == new.image_id


def test_publishers_at_once_lose_no_entry_and_agree_on_the_tags(new_team):
    team = new_team()
    results = [team.result(cell_id) for cell_id in (NEW, OLD, "tf2.13.1-py3.11-cuda11.8-cudnn8.6")]
    processes = [team.start([result]) for result in results]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0], outputs
    assert {entry.id for entry in read_catalog(team.registry).entries} == {result.id for result in results}
    assert team.named("latest") == results[0].image_id


def test_the_sbom_is_attached_and_only_a_signed_image_is_pulled(new_team, cli, program, tmp_path, monkeypatch):
    monkeypatch.setenv("COSIGN_PASSWORD", "")
    monkeypatch.setenv("PATH", f"{Path(program('cosign')).parent}:{os.environ['PATH']}")
    team = new_team()
    keys = tmp_path / "keys"
    keys.mkdir()
    for name in ("ours", "theirs"):
        subprocess.run(["cosign", "generate-key-pair", f"--output-key-prefix={name}"], cwd=keys, check=True)

    def pull(key):
        return cli("pull", team.server.repository, "--gpu", "T4", "--require-signature", f"{keys / key}.pub")

    team.publish([team.result(OLD)], "--sign-key", str(keys / "ours.key"))
    assert pull("ours").exit_code == 0
    assert pull("theirs").exit_code == 1
    signed = team.registry.digest_of("latest").replace(":", "-")
    sbom = team.registry.manifest(team.registry.manifest(signed).parts[0][0]).parts[-1][0]
    assert json.loads(team.registry.blob(sbom, 10**6))["bomFormat"] == "CycloneDX"

    team.publish([tampered := team.result(NEW)])  # someone who can push adds an image, with the other's signature
    copied = team.registry.manifest(f"{signed}.sig").content
    team.registry.put_manifest(team.registry.digest_of("latest").replace(":", "-") + ".sig", copied)
    team.engine.api.remove_image(tampered.image_id, force=True)
    refused = pull("ours")
    assert refused.exit_code == 1
    assert "no good signature" in refused.stderr
    assert tampered.image_id not in team.engine.api.images(quiet=True)


def test_publishing_another_report_keeps_this_folders_results(new_team, cli, tmp_path):
    team = new_team()
    for name in ("matrix.yaml", "matrix.lock"):
        shutil.copy(SHIPPED / name, tmp_path)
    (tmp_path / "build").mkdir()
    for file, cell_id in (("build/report.json", OLD), ("other.json", NEW)):
        (tmp_path / file).write_text(json.dumps(Report((team.result(cell_id),), (), {}).to_json()))
    assert cli("publish", "--report", "other.json", "--repository", team.server.repository).exit_code == 0
    cells = json.loads((tmp_path / "build/report.json").read_text())["cells"]
    assert {cell["id"]: cell["published"] for cell in cells} == {OLD: False, NEW: True}


def probed(result, wrong_on=(), code="wrong-result", day="2026-01-01"):
    """What the probe reports from a T4 and an A100. With no GPU here, its output is written to suit."""
    gpus = [
        {"device_name": name, "compute_capability": one, "index": at} for at, (name, one) in enumerate(GPUS.items())
    ]
    checks = [{"name": "gpu", "outcome": "passed", "detail": "", "code": None}] + [
        {
            "name": f"gpu{at}-rnn",
            "outcome": "failed" if at in wrong_on else "passed",
            "detail": "",
            "code": code if at in wrong_on else None,
        }
        for at in range(2)
    ]
    printed = {
        "schema": 1,
        "status": "",
        **gpus[0],
        "cudnn_loaded": "9.3.0",
        "driver": "580.65.06",
        "gpus": gpus,
        "checks": checks,
    }
    measured = read_result(result.id, "image", result.image_id, Finished(len(wrong_on), json.dumps(printed), ""))
    return replace(measured, inputs=result.inputs, date=f"{day}T00:00:00Z")


def test_from_a_result_on_gpus_to_the_pull_and_then_through_a_later_failure(new_team, cli):
    team = new_team()
    old = team.result(OLD)
    new = team.result(NEW)

    def pulled(gpu, *options):
        done = cli("pull", team.server.repository, "--gpu", gpu, "--json", *options)
        return team.engine.api.inspect_image(json.loads(done.stdout)["image"])["Id"] if done.stdout else done.stderr

    team.publish([probed(old), probed(new)])
    team.engine.api.remove_image(new.image_id, force=True)
    assert pulled("A100") == pulled("T4") == team.named("latest") == new.image_id

    team.publish([probed(new, [1], "check-timed-out", "2026-02-01")], exit_code=1)
    assert pulled("A100") == new.image_id

    said = team.publish([probed(new, [1], day="2026-03-01")], exit_code=1)
    assert f"now says that {NEW} failed on NVIDIA A100" in said
    assert pulled("A30") == old.image_id
    assert pulled("T4") == new.image_id
    assert team.named("latest") == old.image_id
    assert "failed on NVIDIA A100 (8.0) on 2026-03-01: rnn" in pulled("A100", "--tensorflow", "2.19")

    team.publish([probed(new)])  # the older pass, again
    assert pulled("A100") == old.image_id
    team.publish([probed(new, day="2026-04-01")])
    assert pulled("A100") == team.named("latest") == new.image_id


def test_a_registry_that_takes_only_images_gets_the_catalog_and_no_sbom(new_team, cli, tmp_path, monkeypatch):
    team = new_team()
    send = requests.Session.send

    def only_images(session, request, **options):
        if request.method == "PUT" and "/manifests/" in request.url:
            parts = [(manifest := json.loads(request.body))["config"], *manifest["layers"]]
            if not all(re.match(r"application/vnd\.(oci|docker)\.(image|container)", p["mediaType"]) for p in parts):
                request.prepare_body(b"refused", None)
        return send(session, request, **options)

    monkeypatch.setattr(requests.Session, "send", only_images)
    for name in ("matrix.yaml", "matrix.lock"):
        shutil.copy(SHIPPED / name, tmp_path)
    (tmp_path / "r.json").write_text(json.dumps(Report((result := team.result(NEW),), (), {}).to_json()))
    done = cli("publish", "--report", "r.json", "--repository", team.server.repository, "--uploads", "1")
    assert done.exit_code == 0
    assert "has no SBOM" in done.stderr
    assert team.named("latest") == result.image_id
    assert (
        "SBOM" not in cli("publish", "--report", "r.json", "--repository", team.server.repository, "--no-sbom").stderr
    )


def test_it_says_why_a_tag_stays_and_refuses_a_retired_image_and_repairs_a_deleted_one(new_team, cli):
    team = new_team(delete=True)
    flawed = team.result(NEW, date="2026-01-01T00:00:00Z")
    team.publish([flawed])
    said = team.publish([team.result(NEW, None)], "--allow-preflight")
    assert f"latest stays on {NEW}" in said
    assert "a GPU has validated that image and not this one" in said

    cli("retire", team.server.repository, team.registry.digest_of("latest"), "--reason", "CVE-1")
    assert "this very image was retired" in team.publish([flawed], exit_code=1)

    team.registry.delete_manifest(team.registry.digest_of("latest"))
    assert "is gone from the registry" in team.publish([team.result(OLD)], "--repair")
    assert [entry.id for entry in read_catalog(team.registry).entries] == [OLD]
