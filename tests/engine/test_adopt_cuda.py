"""The script that lays out a base's CUDA, on the engine's own storage driver."""

import io
import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.engine

SCRIPT = Path(__file__).parents[2] / "dockerfiles/base/adopt-cuda"
LINKED = """
FROM {debian}
RUN cd /usr/local && mkdir -p cuda-11.8/targets/lib && ln -s targets/lib cuda-11.8/lib64 && ln -s cuda-11.8 cuda \
 && touch cuda/lib64/libcublas.so.11 cuda/lib64/libcudnn.so.8
"""


def test_links_in_a_lower_layer_become_folders_and_the_bases_files_stay(real, engine, docker_run):
    debian = json.loads(real.workspace.report_file.read_text())["base"]["name"]
    image = engine.images.build(fileobj=io.BytesIO(LINKED.format(debian=debian).encode()), forcerm=True)[0].id
    script = "sh -s -- --drop libcudnn && cd /usr/local && find cuda/lib64 cuda-11.8/targets/lib -printf '%p %y\\n'"
    try:
        done = docker_run(image, "sh", "-c", script, stdin=SCRIPT.read_text())
    finally:
        engine.api.remove_image(image)
    assert set(done.stdout.splitlines()) == {
        "cuda/lib64 d",
        "cuda/lib64/libcublas.so.11 l",
        "cuda-11.8/targets/lib d",
        "cuda-11.8/targets/lib/libcublas.so.11 f",
        "cuda-11.8/targets/lib/libcudnn.so.8 f",
    }, done.stderr
