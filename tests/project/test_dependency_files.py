# ruff: noqa: E501
import codecs
import json

import pytest

from tests.support import write_files
from tfmatrix._project.dependency_files import read_requirements
from tfmatrix._project.requirements import Mention

COMMIT = "0123456789abcdef0123456789abcdef01234567"
FREEZE = "pandas==1.3.4\ntensorflow-gpu==2.6.0\n"


@pytest.fixture
def read(tmp_path):
    def needs_of(files):
        write_files(tmp_path, files)
        needs = read_requirements([Mention(tmp_path / next(iter(files)))])
        assert needs.problems == []
        return needs

    return needs_of


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": FREEZE},
        {"requirements.txt": FREEZE.replace("\n", "\r\n").encode("utf-16")},
        {"requirements.txt": codecs.BOM_UTF16_BE + FREEZE.encode("utf-16-be")},
        {"requirements.txt": FREEZE.replace("\n", "\r").encode("utf-8-sig")},
        {"requirements.txt": "  pandas\xa0== 1.3.4\t# tables\n\nTensorFlow_GPU ==2.6.0"},
        {
            "requirements.txt": "-i https://example.com/simple\npandas==1.3.4 \\\n --hash=sha256:00\n-r a/b.txt",
            "a/b.txt": "tensorflow==2.6.0\n-r ../requirements.txt",
        },
        {
            "requirements.txt": f"{FREEZE}pywin32==306\nappnope @ file:///build/x\nx; os_name == 'nt'\nnvidia-cudnn-cu11\nos"
        },
        {"requirements.txt": f"# caf\xe9\n{FREEZE}".encode("cp1252")},
        {"requirements.txt": FREEZE.replace("\n", " # \u4f9d\u8d56\n").encode("gbk")},
        {"requirements.txt": "```\n- pandas==1.3.4\n* tensorflow==2.6.0\n```"},
        {"requirements.txt": "!pip install -U 'pandas==1.3.4' tensorflow==2.6.0"},
        {"requirements.txt": "-r reqs\\base.txt", "reqs/base.txt": FREEZE},
        {"requirements.txt": "Package    Version\n---------- -------\npandas     1.3.4\ntensorflow 2.6.0"},
        {
            "requirements.txt": "# platform: linux-64\nzlib=1.2.11=h7b6447c_3\npandas=1.3.4=py38h0\ntensorflow=2.6.0=pypi_0"
        },
        {
            "requirements.txt": "# Name Version Build\nzlib 1.2.11 h7b6447c_3\npandas 1.3.4 py38h0 conda-forge\ntensorflow 2.6.0 pypi_0 pypi"
        },
        {"requirements.txt": "pandas==1.3.4\nhttps://example.com/tensorflow_gpu-2.6.0-cp38-cp38-linux_x86_64.whl"},
        {
            "environment.yml": "dependencies: [conda-forge::pandas==1.3.4, libgcc-ng=9.1, cudnn, pip, {pip: [tensorflow==2.6.0]}]"
        },
        {"environment.yml": "dependencies:\r\n- pandas==1.3.4\r\n- tensorflow-gpu=2.6.0\r\n".encode("utf-16")},
        {
            "Pipfile": '[packages]\npandas = "==1.3.4"\ntensorflow = {version = "==2.6.0"}\nx = {version = "*", sys_platform = "== \'win32\'"}'
        },
        {
            "Pipfile.lock": json.dumps(
                {"default": {"pandas": {"version": "==1.3.4"}, "tensorflow": {"version": "==2.6.0"}}}
            )
        },
        {
            "pyproject.toml": '[project]\ndependencies = ["pandas==1.3.4"]\noptional-dependencies.gpu = ["tensorflow==2.6.0", "x"]'
        },
        {
            "pyproject.toml": '[tool.poetry.dependencies]\npandas = "1.3.4"\ntensorflow = "2.6.0"\nx = {version = "1", optional = true}'
        },
        {
            "poetry.lock": '[[package]]\nname = "pandas"\nversion = "1.3.4"\n[[package]]\nname = "tensorflow"\nversion = "2.6.0"'
        },
        {
            "uv.lock": 'package = [{name = "pandas", version = "1.3.4"}, {name = "tensorflow", version = "2.6.0"}, {name = "me", source = {editable = "."}}]'
        },
        {"environment.yml": "dependencies:\xa0[pandas==1.3.4, tensorflow==2.6.0]"},
        {"pyproject.toml": '[project]\ndependencies\xa0= ["pandas==1.3.4", "tensorflow==2.6.0"]'},
        {"setup.cfg": "[options]\ninstall_requires =\n  pandas==1.3.4  # tables\n  tensorflow==2.6.0"},
        {
            "setup.py": "V = '2.6.0'\nA = ['pandas==1.3.4']\nA += [f'tensorflow=={V}']\nsetuptools.setup(install_requires=A)"
        },
        {
            "setup.py": "setup(install_requires=open('requirements.txt').read().splitlines())",
            "requirements.txt": FREEZE,
        },
    ],
    ids=lambda files: next(iter(files)),
)
def test_every_format_as_it_is_saved_or_typed_asks_for_the_same(read, files):
    needs = read(files)
    assert needs.requirements == ["pandas==1.3.4"]
    assert needs.tensorflow == ["tensorflow==2.6.0"]


def test_a_lock_beside_its_manifest_fixes_versions_and_commits(read):
    needs = read(
        {
            "poetry.lock": f"""
                package = [
                    {{name = "six", version = "1.16.0"}},
                    {{name = "a", version = "1", source = {{type = "git", url = "https://x.org/a", resolved_reference = "{COMMIT}"}}}},
                ]""",
            "pyproject.toml": """
                [tool.poetry.dependencies]
                python = "~3.8"
                pandas = "^1.3"
                a = {git = "https://x.org/a", branch = "main"}""",
        }
    )
    assert needs.requirements == ["pandas<2.0,>=1.3"]
    assert needs.constraints == ["six==1.16.0"]
    assert needs.pythons == ["<3.9,>=3.8"]
    assert needs.git == [f"a @ git+https://x.org/a@{COMMIT}"]


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        (
            "-e git+https://me:hunter2@x.org/a.git@v1#egg=a&subdirectory=b",
            "a @ git+https://x.org/a.git@v1#subdirectory=b",
        ),
        ("git+git://github.com/team/a", "git+https://github.com/team/a"),
        ("-e git+git@x.org:team/a.git@v1#egg=a", "a @ git+ssh://git@x.org/team/a.git@v1"),
        ("https://github.com/team/a/archive/master.zip", "git+https://github.com/team/a@master"),
    ],
)
def test_git_lines(read, line, kept):
    assert read({"requirements.txt": line}).git == [kept]


def test_an_editable_project_brings_its_requirements_and_its_setup_py_is_not_run(read, tmp_path):
    setup = "open(__file__ + '.ran', 'w')\nsetup(install_requires=['a'], extras_require={'x': ['b'], 'y': ['c']})"
    needs = read({"requirements.txt": "-e .[x]\n-c c.txt", "c.txt": "d<2", "setup.py": setup})
    assert needs.requirements == ["a", "b"]
    assert needs.constraints == ["d<2"]
    assert needs.folders == [tmp_path]
    assert not list(tmp_path.glob("*.ran"))


@pytest.mark.parametrize(
    "name",
    [
        "requirements.txt",
        "environment.yml",
        "Pipfile",
        "Pipfile.lock",
        "pyproject.toml",
        "uv.lock",
        "setup.cfg",
        "setup.py",
    ],
)
@pytest.mark.parametrize("content", [b"\xff\x00\x01 :[", b"= [1, 2", b"<html>\n<b>404</b>"], ids=range(3))
def test_a_damaged_file_is_a_problem_that_names_it(tmp_path, name, content):
    write_files(tmp_path, {name: content})
    assert name in read_requirements([Mention(tmp_path / name)]).problems[0]


@pytest.mark.parametrize("line", ["-e .[x]", ".[x]", "-e ./[x]", "-e .[x] # all"])
@pytest.mark.parametrize(
    "package",
    [
        {"setup.py": "setup(extras_require={'x': ['b']})"},
        {"pyproject.toml": "[project.optional-dependencies]\nX = ['b']"},
    ],
)
def test_the_extra_of_a_folder_is_kept(read, line, package):
    assert read({"requirements.txt": line, **package}).requirements == ["b"]


@pytest.mark.parametrize("bound", ["2.5.0*", "2.5.0.*", "2.5.0.x", "2.5.0."])
def test_a_bound_that_pip_once_took_is_read(read, bound):
    assert read({"requirements.txt": f"a>={bound}"}).requirements == ["a>=2.5.0"]
