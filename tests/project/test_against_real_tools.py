"""Each reader beside the tool whose files it reads, on seeded random input."""

import random
import subprocess
import sys
from itertools import product
from unittest.mock import patch

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from poetry.core.constraints.version import Version as PoetryVersion
from poetry.core.constraints.version import parse_constraint
from rattler import Version as CondaVersion
from rattler import VersionSpec
from setuptools.config.setupcfg import read_configuration

from tfmatrix._compat.tables import TABLES
from tfmatrix._project.conda_files import add_conda_spec
from tfmatrix._project.dependency_files import read_requirements
from tfmatrix._project.requirements import Mention, ProjectRequirements
from tfmatrix._project.toml_files import poetry_specifiers

VERSIONS = [".".join(map(str, numbers)) for numbers in product(range(1, 5), range(8), range(3))]
PIP = """
import sys, pip._internal.req.req_file as files  # in this process, pip would break setuptools
print(*(line.requirement for line in files.parse_requirements(sys.argv[1], None)), sep="\\n")
"""
SEEDS = pytest.mark.parametrize("seed", range(10))


def ours(path, text):
    path.write_text(text, newline="")
    needs = read_requirements([Mention(path)])
    assert needs.problems == [], text
    return needs


def requirement(chance):
    bound = chance.choice(["", "==1.2", " >= 1.0, <2", "~=1.4.1", "!=1.*"])
    marker = chance.choice(["", '; python_version < "3.9"'])
    return f"pkg{chance.randrange(999)}{chance.choice(['', '[a,b]'])}{bound}{marker}"


@SEEDS
def test_a_requirements_file_asks_what_pip_would(seed, tmp_path):
    chance = random.Random(seed)
    forms = ["{}", "  {}  # why", "# {}", "\\\n  {}", "{}\n"]
    text = chance.choice(["\n", "\r\n"]).join(chance.choice(forms).format(requirement(chance)) for _ in range(30))
    found = ours(tmp_path / "requirements.txt", text).requirements
    pips = subprocess.check_output([sys.executable, "-c", PIP, tmp_path / "requirements.txt"], text=True).splitlines()
    assert [*map(Requirement, found)] == [*map(Requirement, pips)]


@SEEDS
def test_a_setup_cfg_asks_what_setuptools_would(seed, tmp_path):
    chance = random.Random(seed)
    lines = (chance.choice(["  {}", "\t{}", "  # {}"]).format(requirement(chance)) for _ in range(20))
    found = ours(tmp_path / "setup.cfg", "\n".join(["[options]", "install_requires =", *lines])).requirements
    theirs = read_configuration(tmp_path / "setup.cfg")["options"]["install_requires"]
    assert [*map(Requirement, found)] == [*map(Requirement, theirs)]


@SEEDS
def test_a_poetry_range_allows_what_poetry_would_or_is_said_to_differ(seed):
    chance = random.Random(seed)
    for _ in range(20):
        forms = ("^{}.{}", "~{}.{}", "{}.{}.*", ">={}.{}", "<{}.{}", "{}.{}.1", "~{}.{}.1")
        parts = (
            chance.choice(forms).format(chance.randint(1, 3), chance.randrange(7)) for _ in range(chance.randint(1, 3))
        )
        text = " || ".join(parts)
        for versions, releases in ((VERSIONS, ()), (TABLES.known["tensorflow"],) * 2):
            specifiers, same = poetry_specifiers(text, releases)
            found = set(SpecifierSet(specifiers).filter(versions))
            poetrys = {one for one in versions if parse_constraint(text).allows(PoetryVersion.parse(one))}
            assert found == poetrys if same else found <= poetrys, text


@SEEDS
def test_a_conda_range_allows_what_conda_would(seed):
    chance = random.Random(seed)
    for form in (
        "={}.{}",
        "=={}.{}.1",
        " {}.{}.*",
        ">={}.{}",
        ">={}.{},<4",
        "!={}.{}.0",
        "<={}.{}.1",
        "~={}.{}",
        "={}.{}.1",
    ):
        text = form.format(chance.randint(1, 3), chance.randrange(7))
        add_conda_spec(needs := ProjectRequirements(), f"pandas{text}")
        condas = [one for one in VERSIONS if VersionSpec(text.strip()).matches(CondaVersion(one))]
        assert list(Requirement(needs.requirements[0]).specifier.filter(VERSIONS)) == condas, text


CERTAIN = (
    "A.append({r})",
    "A += [{r}]",
    "A.extend([{r}, {r} + '>1'])",
    "A = A + [{r}]",
    "B = A\nB.append({r})",
    "if sys.platform == 'linux':\n    A.append({r})\nelse:\n    A.append('other')",
    "if platform.system() in ('Darwin', 'Windows'):\n    A.append({r})",
    "if not sys.platform.startswith('win') and os.name != 'nt':\n    A += [{r}]",
    "for name in [{r}, 'x']:\n    A.append(name)",
    "with open(os.devnull) as file:\n    A.append({r})",
    "A.append({r} if sys.version_info[0] >= 3 else 'old')",
)
UNCERTAIN = (
    "if os.environ.get('ABSENT'):\n    A.append({r})",
    "try:\n    import absent\nexcept ImportError:\n    A.append({r})",
    "def more(some):\n    some.append({r})\nmore(A)",
    "A = [name for name in A if name != 'first']",
    "A.append({r})\nA.pop(0)",
    "if sys.version_info >= (3, 7):\n    A = [{r}]",
    "while len(A) < 9:\n    A.append({r})",
)


@SEEDS
def test_a_setup_py_asks_what_running_it_would_or_is_known_to_need_running(seed, tmp_path):
    chance = random.Random(seed)
    for kinds in [CERTAIN, CERTAIN + UNCERTAIN] * 10:
        steps = [chance.choice(kinds) for _ in range(4)]
        lines = ["import os, platform, sys, setuptools", "A = ['first']"]
        lines += [step.format(r=repr(f"pkg{chance.randrange(999)}")) for step in steps]
        text = "\n".join(
            [
                *lines,
                chance.choice(["setuptools.setup(install_requires=A)", "setuptools.setup(**dict(install_requires=A))"]),
            ]
        )
        with patch("setuptools.setup") as setup:
            exec(text, {})
        needs = ours(tmp_path / "setup.py", text)
        real = setup.call_args.kwargs["install_requires"]
        assert {*needs.requirements} <= {*real} if needs.computed else needs.requirements == real, text
        assert not needs.computed or {*steps} & {*UNCERTAIN}, text
