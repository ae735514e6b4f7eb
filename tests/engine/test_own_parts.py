"""A user's own wheel, on their own base that holds CUDA; and a new user's first hour."""

import subprocess
import sys

import pytest

from tests.support import install_recipe
from tfmatrix._install.recipe import Cuda, Packages

pytestmark = [pytest.mark.engine, pytest.mark.slow]

# Laid out as NVIDIA's images are, with a user, a cuDNN that is too old, and neither cuSPARSE nor ptxas.
LIBRARIES = ("cuda-runtime-cu11==11.8.89", "cublas-cu11==11.11.3.6", "cuda-nvrtc-cu11==11.8.89")
LIBRARIES += ("cufft-cu11==10.9.0.58", "curand-cu11==10.3.0.86")
AS_NVIDIA_HAS_IT = """
cd usr/local/cuda/lib64 && mv libcudart.so.11.0 libcudart.so.11.8.89 && ln -s libcudart.so.11.8.89 libcudart.so.11.0
cp libcudart.so.11.8.89 libcudnn.so.8.0.5 && ln -s libcudnn.so.8.0.5 libcudnn.so.8
cd ../.. && mkdir -p cuda-11.8/targets/x86_64-linux && mv cuda/lib64 cuda-11.8/targets/x86_64-linux/lib
ln -s targets/x86_64-linux/lib cuda-11.8/lib64 && rmdir cuda && ln -s cuda-11.8 cuda && rm -r ../share
"""
BASE = """
FROM {debian}
COPY out /
ENV PATH=/company/bin:$PATH LD_LIBRARY_PATH=/company/lib
USER 4321
"""
KERAS = """
import pandas, keras
table = pandas.DataFrame({"x": [1.0, 2.0, 3.0], "y": [2.0, 4.0, 6.0]})
model = keras.Sequential([keras.layers.Dense(1)])
model.compile("sgd", "mse")
losses = model.fit(table[["x"]], table["y"], epochs=5, verbose=0).history["loss"]
print("learnt" if losses[-1] < losses[0] else losses)
"""


def test_a_custom_wheel_on_a_base_that_holds_part_of_cuda(real, debian, engine, sibling, docker_run, tmp_path):
    """The wheel is an official one that is given as a file, which is all that tfmatrix can tell of any."""
    base = f"{real.repository}:company"
    wheels = Packages(specs=tuple(f"nvidia-{one}" for one in LIBRARIES))
    subprocess.run(["sh", "-ec", AS_NVIDIA_HAS_IT], cwd=install_recipe(Cuda(Packages(), wheels), tmp_path), check=True)
    (tmp_path / "Dockerfile").write_text(BASE.format(debian=debian))
    engine.images.build(path=str(tmp_path), tag=base, forcerm=True)
    wheel = "{path: tensorflow-2.8.0-cp310-cp310-manylinux2010_x86_64.whl, cudnn: 8.1}"
    folder = sibling(f"base: {base}\nmatrix: {{wheel: {wheel}, cuda: 11.8, cudnn: 8.5}}\npip: tabulate\ntests: id -u")
    download = "download --no-deps --python-version 3.10 --platform manylinux2010_x86_64 tensorflow==2.8.0"
    subprocess.run([sys.executable, "-m", "pip", *download.split()], cwd=folder.path, check=True)
    try:
        (cell,) = folder.cells("build", exit_code=0)
        assert cell["id"] == "tf2.8.0-py3.10-cuda11.8-cudnn8.5-custom"
        assert cell["cudnn_loaded"] == "8.5.0"
        assert cell["checks"][-1]["detail"] == "4321"
        script = "cd /usr/local/cuda/lib64 && realpath libcublas.so.11 libcusparse.so.11; echo $PATH $LD_LIBRARY_PATH"
        cublas, cusparse, path, libraries = docker_run(cell["image"], "sh", "-c", script).stdout.split()
        assert cublas.startswith("/usr/local/cuda-11.8/")
        assert cusparse.startswith("/usr/local/cuda/")
        assert "/company/bin" in path
        assert libraries.endswith(":/company/lib") is True
        assert str(folder.path) not in folder.workspace.lock_file.read_text()
        assert folder.cells("build", "--locked", exit_code=0)[0]["reused"]
    finally:
        folder.run("clean")
        engine.api.remove_image(base)


def test_from_an_empty_folder_to_a_keras_script(
    new_folder, from_wheel, new_registry, engine, docker_run, private_index, holds_password, monkeypatch
):
    """The tutorial and then publishing, with a private index's password in the environment throughout."""
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private_index.url)
    folder = new_folder(from_wheel, "")
    server = new_registry()
    matrix = folder.workspace.matrix_file
    matrix.unlink()
    assert folder.run("init").returncode == 0
    with matrix.open("a") as file:
        file.write('pip: [pandas]\ntests:\n  - python -c "import pandas"\n')
    monkeypatch.setenv("TFMATRIX_REPOSITORY", server.repository)
    assert folder.run("build").returncode == 0
    assert folder.run("publish", "--allow-preflight").returncode == 0
    assert folder.run("clean").returncode == 0
    image = folder.run("pull", server.repository, "--gpu", "T4").stdout.split()[-1]
    try:
        done = docker_run(image, "python", "-", stdin=KERAS)
        assert done.stdout == "learnt\n", done.stderr
        assert not holds_password(image)
        assert not holds_password(folder.path)
    finally:
        engine.api.remove_image(image)
