"""`nox -s update-data`: add the releases and the kernels that the tables lack. `grid` redraws the manual's grid."""

import sys
from datetime import date
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from scripts.grid import with_grid
from scripts.library_code import read_kernels
from scripts.widest_stacks import widest_stacks
from tfmatrix._compat import frameworks, widest
from tfmatrix._compat.tables import OLDEST_PYTHON, TABLES, Row, rows
from tfmatrix._core.errors import TfmatrixError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.paths import DATA
from tfmatrix._core.versions import Version, numbers
from tfmatrix._host.settings import read_host_settings
from tfmatrix._lock.components import cuda_components, cudnn_component
from tfmatrix._lock.framework_facts import GPU_WHEELS, read_framework
from tfmatrix._lock.index import connect, package_files, tensorflow_wheels, wheel_requirements
from tfmatrix._lock.wheel_facts import read_release
from tfmatrix._project.requirements import applies

_FIRST_READABLE, _WHEELS = "2.16", "tensorflow-wheels.tsv"


def _put_row(name: str, row: Row, in_place_of: Row | None = None) -> None:
    lines = (DATA / name).read_text(encoding="utf-8").splitlines()
    start = next(index for index, line in enumerate(lines) if not line.startswith("#")) + 1
    new, old = (
        "\t".join(one.get(column) or "-" for column in lines[start - 1].split("\t")) for one in (row, in_place_of or {})
    )
    if in_place_of:
        body = [new if line == old else line for line in lines[start:]]
    else:
        body = sorted([*lines[start:], new], key=lambda line: numbers(line.partition("\t")[0]))
    (DATA / name).write_text("\n".join([*lines[:start], *body, ""]), encoding="utf-8")


def _add_releases(host: HostSettings) -> None:
    listed = {row["version"] for row in rows("tensorflow-wheels.tsv")}
    minors = {row["minor"] for row in rows("tensorflow.tsv")}
    with connect(host) as session:
        for version, files in tensorflow_wheels(session, host).items():
            if version < _FIRST_READABLE or version in listed:
                continue
            if version.major_minor not in minors:
                facts = read_release(session, version, files)
                _put_row("tensorflow.tsv", {"minor": version.major_minor, **facts, "read_from": version})
                minors.add(version.major_minor)
                if not TABLES.cudnn_build(Version(facts["cudnn"]), Version(facts["cuda"])):
                    print(f"Add CUDA {facts['cuda']} and cuDNN {facts['cudnn']} to their tables, for {version}.")
            _put_row(
                "tensorflow-wheels.tsv",
                {
                    "version": version,
                    "pythons": ",".join(files),
                    "released": min(f.uploaded for f in files.values()) or date.today().isoformat(),
                },
            )
            print(f"Added TensorFlow {version}.")


def _add_bounds(host: HostSettings) -> None:
    """Those of the wheel for the oldest Python, which has the lowest."""
    lines = [line.split("\t") for line in (DATA / _WHEELS).read_text(encoding="utf-8").splitlines() if line[0] != "#"]
    unread = [dict(zip(lines[0], line, strict=True)) for line in lines[1:] if line[-1] == "-"]
    with connect(host) as session:
        wheels = tensorflow_wheels(session, host) if unread else {}
        for row in unread:
            python, file = next(one for one in wheels[Version(row["version"])].items() if one[0] >= OLDEST_PYTHON)
            declared = map(Requirement, wheel_requirements(session, file.url))
            bounds = sorted(
                f"{canonicalize_name(one.name)}{one.specifier}"
                for one in declared
                if one.specifier and applies(one, python)
            )
            _put_row(_WHEELS, {**row, "requires": " ".join(bounds)}, row)


def _add_frameworks(host: HostSettings) -> None:
    table = DATA / frameworks.TABLE
    lines = table.read_text(encoding="utf-8").splitlines()
    start = next(index for index, line in enumerate(lines) if not line.startswith("#")) + 1
    with connect(host) as session:
        for name, package in GPU_WHEELS.items():
            known = {release.version for release in frameworks.known_releases(name)}
            files = [file for file in package_files(session, host, package) if file.linux_tags and not file.yanked]
            for version in sorted({file.version for file in files if not file.version.is_prerelease}):
                if Version(version) >= frameworks.FIRST_RELEASES[name] and str(version) not in known:
                    row = read_framework(session, host, name, [file for file in files if file.version == version])
                    lines.append("\t".join(row[column] or "-" for column in lines[start - 1].split("\t")))
                    print(f"Added {name} {version}.")
    body = sorted(lines[start:], key=lambda line: (line.split()[0], numbers(line.split()[1])))
    table.write_text("\n".join([*lines[:start], *body, ""]), encoding="utf-8")


def _add_kernels(host: HostSettings) -> None:
    cudas = [(row, cuda_components(Version(row["cuda"]))[:-1]) for row in rows("cuda.tsv") if row["release"]]
    cudnns = [(row, [cudnn_component(build)]) for row, build in zip(rows("cudnn.tsv"), TABLES.cudnns, strict=True)]
    for name, table in (("cuda.tsv", cudas), ("cudnn.tsv", cudnns)):
        for row, parts in table:
            if row["release"] and not row["kernels"]:
                kernels = read_kernels((request for part in parts for request in part.requests), host)
                _put_row(name, {**row, "kernels": kernels}, row)
                print(f"Read the kernels of {row['release']} into {name}.")


try:
    if sys.argv[1:] == ["grid"]:
        page = Path("docs/compatibility.md")
        page.write_text(with_grid(page.read_text(encoding="utf-8")), encoding="utf-8")
        (DATA / widest.TABLE).write_text(widest_stacks(), encoding="utf-8")
    else:
        _add_releases(read_host_settings())
        _add_bounds(read_host_settings())
        _add_kernels(read_host_settings())
        _add_frameworks(read_host_settings())
except TfmatrixError as error:
    sys.exit(f"error: {error}")
