"""Install Python packages with uv."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from uv import find_uv_bin

from tfmatrix._core.errors import HostError, StepError, raise_if_tool_ran_out_of_disk
from tfmatrix._core.host_settings import HostSettings, patience
from tfmatrix._core.pins import Pin
from tfmatrix._core.programs import run_program
from tfmatrix._core.progress import Log
from tfmatrix._core.versions import DEBIAN_GLIBC, OLDEST_GLIBC, USUAL_GLIBC, Version
from tfmatrix._install import uv_messages
from tfmatrix._install.recipe import NEEDS_A_CONTAINER, Packages, Python, Wheels
from tfmatrix._install.records import first_damaged_file

UV = find_uv_bin()
"""Found once: the search is not safe in several threads at a time."""
UV_SETTINGS = Path(__file__).with_name("uv.toml")

_PLATFORMS = (OLDEST_GLIBC, USUAL_GLIBC, "2.31", "2.32", "2.33", "2.34", "2.35", DEBIAN_GLIBC)
"""The glibcs that uv resolves for, and that the build stages can install for."""
_LAST_NUMPY_1 = 26
_CHANGES_A_LOCK = re.compile(r"UV_(?!(NO_)?CACHE|HTTP_|CONCURRENT_|NATIVE_TLS|SYSTEM_CERTS)")

_VERSION_WITHOUT_GIT = {
    "SETUPTOOLS_SCM_PRETEND_VERSION": "0",
    "PBR_VERSION": "0.0.0",
    "POETRY_DYNAMIC_VERSIONING_BYPASS": "0",
    "UV_DYNAMIC_VERSIONING_BYPASS": "0",
    "PDM_BUILD_SCM_VERSION": "0",
}


class MustBuildError(StepError):
    """A package has no wheel, so its own code would have to run."""

    exit_code = NEEDS_A_CONTAINER


def uv_platform(glibc: str) -> str:
    return "x86_64-manylinux_" + [known for known in _PLATFORMS if Version(glibc) >= known][-1].replace(".", "_")


def uv_environment(host: HostSettings, seconds_of_silence: int = 30) -> dict[str, str]:
    """Return uv's variables: the host's indexes, without the host's settings that would change what uv does."""
    settings = {
        "UV_DEFAULT_INDEX": host.build_args.get("PIP_INDEX_URL"),
        "UV_INDEX": " ".join(host.extra_indexes),
        "UV_INSECURE_HOST": " ".join(host.trusted_hosts),
        "SSL_CERT_FILE": host.ca_bundle,
    }
    kept = {name: value for name, value in os.environ.items() if not _CHANGES_A_LOCK.match(name)}
    return (
        {"UV_HTTP_TIMEOUT": str(patience(seconds_of_silence))}
        | kept
        | {name: str(value) for name, value in settings.items() if value}
    )


def for_any_python(wheels: Packages) -> Wheels:
    """Make a recipe for wheels that suit any Python, as NVIDIA's do."""
    return Wheels(wheels, "3.11", DEBIAN_GLIBC, Python("3.11", Packages()))


def requirement_lines(recipe: Wheels) -> Iterator[str]:
    own = Path(recipe.own_file).absolute()
    for pin in recipe.wheels.pins:
        is_own = recipe.own_file and own.name.startswith(pin.name.replace("-", "_") + "-")
        if is_own:
            spec = f"{pin.name} @ {own.as_uri()}"
        else:
            spec = f"{pin.name}=={pin.version}"
        yield " ".join([spec, *(f"--hash=sha256:{digest}" for digest in pin.sha256)])
    yield from (own.as_uri() if spec == own.name else spec for spec in recipe.wheels.specs)
    yield from (Path(folder).absolute().as_uri() for folder in recipe.sources)


def empty_cache(cache: Path) -> None:
    """Empty uv's cache, which links to every file that was ever installed.

    It is left alone while another uv uses it.
    """
    command = [UV, "cache", "clean", "--quiet", "--no-config", "--cache-dir", str(cache)]
    run_program(command, None, env={"UV_LOCK_TIMEOUT": "1"}, cwd="/")


def numpy_to_build_with(minor: str) -> str:
    """Choose the NumPy to compile against.

    Code that is built with NumPy 2 also loads with 1, and some packages insist on 2.
    """
    later = range(int(minor.removeprefix("1.")) + 1, _LAST_NUMPY_1 + 1)
    return "numpy" + ",".join(f"!=1.{one}.*" for one in later)


@dataclass(frozen=True)
class Uv:
    cache: Path
    host: HostSettings
    timeout: float | None
    log: Log
    variables: dict[str, str] = field(default_factory=dict)
    kept_cache: bool = False
    """True if the cache is from earlier runs. What comes out of it is then checked."""

    def environment(self, recipe: Wheels) -> dict[str, str]:
        """Return the variables for a build. Sources have no git history to take a version from."""
        env = {**uv_environment(self.host, 300), "PYTHONDONTWRITEBYTECODE": "1"}
        env |= self.variables
        if recipe.sources:
            env |= _VERSION_WITHOUT_GIT
        return {name: value for name, value in env.items() if name not in ("UV_NO_CACHE", "PYTHONPATH", "PYTHONHOME")}

    def _install(self, recipe: Wheels, prefix: Path, options: Sequence[str]) -> None:
        env = self.environment(recipe)
        if recipe.wheels.pins:  # the hashes decide which file is taken, whichever index has it
            env["UV_INDEX_STRATEGY"] = "unsafe-first-match"
        command = [UV, "pip", "install", "--no-progress", "--color=never", "--requirements=-"]
        command += ["--cache-dir", str(self.cache), "--prefix", str(prefix), *options]
        done = run_program(command, self.timeout, env=env, cwd="/", text="\n".join(requirement_lines(recipe)))
        said = self.host.redact(done.stderr)
        if not ("--no-build" in options and uv_messages.NO_WHEEL.search(said)):  # it would read like a conflict
            self.log(said)
        if not done.returncode:
            return
        raise_if_tool_ran_out_of_disk(said, self.cache.parent)
        error = said[max(said.rfind("error:", 0, 2000), 0) :].strip()[-3000:]
        if uv_messages.UNREACHABLE.search(said) and not uv_messages.BUILD_FAILED.search(said):
            raise HostError(f"The package index cannot be used. {' '.join(said.split())[-600:]}")
        raise (MustBuildError if uv_messages.NO_WHEEL.search(said) else StepError)(error)

    def unpack(self, recipe: Wheels, prefix: Path) -> None:
        """Install wheels only. uv is shown tfmatrix's own Python, so that no code of the packages runs."""
        options = ["--no-config", "--no-deps", "--no-build", "--link-mode=hardlink", "--python", sys.executable]
        options += ["--python-version", recipe.python.exact_version, "--python-platform", uv_platform(recipe.glibc)]
        if not (recipe.wheels.pins or recipe.wheels.specs):
            return
        if not self.kept_cache:
            self._install(recipe, prefix, options)
            return
        try:
            self._install(recipe, prefix, options)
            fault = first_damaged_file(prefix)
        except MustBuildError:
            raise
        except StepError as error:
            fault = str(error)
        if fault:  # uv trusts its cache, from which a scratch disk's purge may have taken files
            self.log(f"The cache may be damaged, so the packages are downloaded again: {fault}")
            for unpacked in prefix.glob("lib*/python*/site-packages"):
                shutil.rmtree(unpacked, ignore_errors=True)
            empty_cache(self.cache)
            with TemporaryDirectory(dir=prefix.parent, prefix=".scratch-") as cache:
                replace(self, cache=Path(cache))._install(recipe, prefix, options)

    def unpack_those_with_wheels(self, recipe: Wheels, prefix: Path) -> tuple[Pin, ...]:
        """Install the pins that have wheels, and return the others."""
        try:
            self.unpack(recipe, prefix)
        except MustBuildError as error:
            names = uv_messages.NO_WHEEL.findall(str(error))
            sources = tuple(pin for pin in recipe.wheels.pins if pin.name in names)
            if not sources:
                raise
            rest = Packages(tuple(pin for pin in recipe.wheels.pins if pin not in sources))
            return sources + self.unpack_those_with_wheels(replace(recipe, wheels=rest), prefix)
        return ()

    def build(self, recipe: Wheels, python: Path, prefix: Path) -> None:
        """Build and install the packages. This runs their own code."""
        options = ["--config-file", str(UV_SETTINGS), "--link-mode=copy", "--python", str(python)]
        if not recipe.wheels.specs:
            options += ["--no-deps", "--reinstall"]
        if recipe.as_of and not recipe.wheels.specs:
            options += [f"--exclude-newer={recipe.as_of}T23:59:59Z"]
            options += [f"--exclude-newer-package={pin.name}=false" for pin in recipe.wheels.pins]
        with NamedTemporaryFile("w", suffix=".txt") as constraints:
            if recipe.numpy:  # uv's cache does not tell builds against different NumPys apart
                print(numpy_to_build_with(recipe.numpy), file=constraints, flush=True)
                options += ["--no-cache", "--build-constraints", constraints.name]
            self._install(recipe, prefix, options)
