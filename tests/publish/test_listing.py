"""`tfmatrix list`, and `export sbom` of a published image, in a real registry."""

import json
import random
import subprocess
from dataclasses import replace

import pytest

from tests.publish.support import entry, publish
from tfmatrix._core.debian_versions import compare_versions
from tfmatrix._lock.lock_file import Lock
from tfmatrix._oci.referrers import SBOM_TYPE, attach
from tfmatrix._publish.inventory import Package, PackageQuery
from tfmatrix._publish.sbom import sbom_of

OLD_LZMA = "pkg:deb/debian/liblzma5@5.4.1-0.2?arch=amd64&distro=debian-12&upstream=xz-utils"
NEW_LZMA = OLD_LZMA.replace("5.4.1-0.2", "5.4.1-1")
FLAWED = entry("2.19.1", "H100", build=1, packages=[OLD_LZMA, "pkg:pypi/urllib3@2.4.0", "pkg:conda/liblzma@5.8.1"])
PATCHED = entry("2.19.1", "T4", "2026-02-01T00:00:00Z", build=2, packages=[NEW_LZMA, "pkg:pypi/urllib3@2.5.0"])


def digests(images):
    return [image["digest"] for image in images]


def test_it_shows_tags_dates_sizes_and_gpus(cli, registry):
    publish(registry, FLAWED, PATCHED)
    new, old = json.loads(cli("list", registry.repository, "--json").stdout)["images"]
    assert new["digest"] == PATCHED.digest
    assert set(new["tags"]) == {"latest", "tf2.19", PATCHED.id}
    assert new["passed_on"] == ["T4"]
    assert new["date"] == PATCHED.published
    assert old["tags"] == []
    assert old["superseded_by"] == PATCHED.digest
    assert "2.5 GB  H100" in cli("list", registry.repository).stdout


def test_the_repository_comes_from_the_matrix_file(cli, registry, matrix_file):
    publish(registry, FLAWED)
    assert "Name the repository" in cli("list").stderr
    matrix_file(f"repository: {registry.repository}\nmatrix: {{tensorflow: 2.19}}")
    assert FLAWED.id in cli("list").stdout


def test_it_finds_python_conda_and_debian_packages(cli, registry):
    publish(registry, FLAWED, PATCHED)
    for package, images in [
        ("liblzma5", [PATCHED, FLAWED]),
        ("liblzma5<5.4.1-1", [FLAWED]),
        ("xz-utils (<< 5.4.1-1)", [FLAWED]),
        ("liblzma", [FLAWED]),
        ("URLlib3 >=2, <2.5", [FLAWED]),
        ("log4j", []),
    ]:
        found = json.loads(cli("list", registry.repository, "--package", package, "--json").stdout)
        assert digests(found["images"]) == [image.digest for image in images], package
        assert found["unknown"] == []


def test_an_image_of_an_earlier_release_is_answered_by_its_sbom_or_is_not_known(cli, registry):
    with_sbom = replace(FLAWED, inventory="", found=())
    with_locked_only = entry("2.18.1")
    without_sbom = replace(entry("2.15.1"), packages=("six==1.16.0",))
    publish(registry, with_sbom, with_locked_only, without_sbom)
    sbom = sbom_of(FLAWED.cell, Lock(), [(OLD_LZMA, "")])
    attach(registry, registry.manifest(with_sbom.digest), SBOM_TYPE, sbom.encode())
    attach(registry, registry.manifest(with_locked_only.digest), SBOM_TYPE, sbom_of(FLAWED.cell, Lock(), []).encode())

    found = json.loads(cli("list", registry.repository, "--package", "liblzma5", "--json").stdout)
    assert digests(found["images"]) == [with_sbom.digest]
    assert digests(found["unknown"]) == [with_locked_only.digest, without_sbom.digest]
    assert without_sbom.id in cli("list", registry.repository, "--package", "six").stdout
    said = cli("list", registry.repository, "--package", "log4j").stderr
    assert f"it is not known whether {without_sbom.id}" in said
    assert "No image has" not in said

    for reference in (":latest", f"@{with_sbom.digest}", ""):
        assert cli("export", "sbom", registry.repository + reference).stdout == sbom
    assert "with no SBOM" in cli("export", "sbom", f"{registry.repository}:tf2.15").stderr
    assert "There is no image" in cli("export", "sbom", f"{registry.repository}:tf2.1").stderr


@pytest.mark.parametrize("package", ["", "<2", "six 1.0", "six<", "six>=1.*", "six; rm -rf"])
def test_a_bad_requirement_is_refused(cli, package):
    result = cli("list", "example.invalid/team/tensorflow", "--package", package)
    assert result.exit_code == 2
    assert "is not a package" in result.stderr


@pytest.mark.parametrize(
    ("kind", "version", "bounds", "holds"),
    [
        ("deb", "1:1.2.13.dfsg-1", "<1.3", True),
        ("deb", "1:1.2.13.dfsg-1", "<=1.2.13", True),
        ("deb", "1:1.2.13.dfsg-1", "<1:1.2.13.dfsg-2", True),
        ("deb", "5.4.1-0.2", "==5.4.1", True),
        ("deb", "5.4.1-0.2", "==5.4.*", True),
        ("deb", "5.4.1-1+deb12u1", "<=5.4.1-1", False),
        ("deb", "3.0.11-1~deb12u2", "<3.0.11-1", True),
        ("deb", "2.36-9+deb12u10", "<2.36-9+deb12u9", False),
        ("conda", "1.1.1w", "<3", True),
        ("pypi", "2.0.0rc1", ">=1,<2.1", True),
        ("pypi", "2.1.0+cpu", "==2.1.0", True),
        ("pypi", "2.10.0", "<2.9", False),
    ],
)
def test_a_range_is_read_by_the_rules_of_the_packages_kind(kind, version, bounds, holds):
    assert PackageQuery.parse(f"name{bounds}").allows(Package(kind, "name", version)) is holds


def test_versions_are_ordered_as_dpkg_orders_them(program):
    chance = random.Random(1)

    def version():
        upstream = "1" + "".join(chance.choices(["0", "1", "10", ".", "~", "+", "a", "b"], k=chance.randint(0, 4)))
        return chance.choice(["", "", "1:"]) + upstream + chance.choice(["", "-1", "-0", "-1~a", "-1+b2"])

    for one, other in ((version(), version()) for _ in range(150)):
        relation = ["lt", "eq", "gt"][compare_versions(one, other) + 1]
        assert subprocess.run([program("dpkg"), "--compare-versions", one, relation, other]).returncode == 0
