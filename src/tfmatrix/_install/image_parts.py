"""Lay a recipe's files out as an image has them, under a folder that stands for the image's root."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

from tfmatrix._core.errors import StepError
from tfmatrix._core.stored import write_whole
from tfmatrix._core.versions import DEBIAN_GLIBC
from tfmatrix._install import layout, nvcc_layout
from tfmatrix._install.conda_install import Conda
from tfmatrix._install.layout import HEADERS, SITE_PACKAGES, files_in, move
from tfmatrix._install.recipe import CondaPrefix, Cuda, Nvcc, Packages, Python, Recipe, Server, Wheels
from tfmatrix._install.retarget import retarget
from tfmatrix._install.source_packages import PYTHON, build_in_stage, run_tool, use_compilers
from tfmatrix._install.uv_install import MustBuildError, Uv, for_any_python

_TERMINALS = "alacritty|ansi|cygwin|dumb|foot|gnome|kitty|konsole|linux|putty|rxvt|screen|st|tmux|vte?[0-9]*|xterm"
_MANUALS = r"^share/(man|info)/"
_NOT_FOR_RUNNING = (
    rf"{_MANUALS}|^(compiler_compat|lib/pkgconfig)/|^CACHEDIR\.TAG$|\.(a|pyc)$"
    rf"|^share/terminfo/[^/]+/(?!({_TERMINALS})([-.]|$))"  # each file costs the engine time, and these are 3,000
)
_PKG_CONFIG = """\
libdir={libdir}

Name: TensorFlow
Description: The C and C++ interfaces of this image's TensorFlow
Version: {version}
Cflags: -I${{libdir}}/include
Libs: -L${{libdir}} {api} -l:libtensorflow_framework.so.2 -Wl,-rpath,${{libdir}}
"""


def _delete(folder: Path, pattern: str) -> None:
    """Delete the matching files, the directories that this leaves empty, and the other names of a deleted terminal
    type.
    """
    for name, path in sorted(files_in(folder), key=lambda file: os.path.islink(file[1])):
        if re.search(pattern, name) or (name.startswith("share/terminfo/") and not os.path.exists(path)):
            os.unlink(path)
            with suppress(OSError):
                os.removedirs(os.path.dirname(path))


@dataclass(frozen=True)
class ImageInstaller:
    root: Path
    scratch: Path
    uv: Uv
    conda: Conda
    in_container: bool
    """A package's own code, and apt, may run only in a container."""

    def _new_prefix(self) -> Path:
        return Path(mkdtemp(dir=self.scratch))

    def _need_container(self) -> None:
        if not self.in_container:
            raise MustBuildError("This needs a container.")

    def _install_conda(self, packages: Packages, prefix: Path, home: str, glibc: str | None = None) -> None:
        """Install conda packages, and keep each one's licence, name and version for the SBOM."""
        for pin in self.conda.install(packages, prefix, glibc=glibc, linked=True, home=home):
            info = self.conda.cache / pin.stem / "info"
            docs = self.root / "usr/share/doc" / pin.stem
            licence = json.loads((info / "index.json").read_bytes()).get("license") or ""
            facts = f"Name: {pin.name}\nVersion: {pin.version}\nKind: conda\nLicense: {licence}\n"
            write_whole(docs / "METADATA", facts.encode())
            for name, path in list(files_in(info)):
                if name.startswith(("licenses/", "LICENSE")):
                    move(path, f"{docs}/{name.removeprefix('licenses/')}")

    def _unpacked(self, recipe: Cuda | Nvcc) -> tuple[Path, Path]:
        """Unpack a recipe, and return the directories of its conda packages and of its wheels."""
        conda = self._new_prefix()
        wheels = self._new_prefix()
        self._install_conda(recipe.conda, conda, "/usr/local/cuda")
        self.uv.unpack(for_any_python(recipe.wheels), wheels)
        for name, path in list(files_in(wheels)):
            found = re.fullmatch(rf"(?i){SITE_PACKAGES}([^/]+)\.dist-info/(.*(licen[cs]e|eula).*|METADATA)", name)
            if found:
                move(path, f"{self.root}/usr/share/doc/{found[1]}/{found[2]}")
        return conda, wheels

    def _cuda(self, recipe: Cuda) -> None:
        for prefix in self._unpacked(recipe):
            layout.put_cuda(prefix, recipe, self.root / "usr/local/cuda", move)

    def _nvcc(self, recipe: Nvcc, *, with_runtime: bool = False) -> None:
        if recipe.deb:
            self._need_container()
        conda, wheels = self._unpacked(recipe)
        if recipe.deb:
            run_tool("get-debian-nvcc", recipe.deb, recipe.deb_sha256, str(conda), str(self.root))
        if with_runtime:
            layout.put_cuda(wheels, Cuda(recipe.conda, recipe.wheels), self.root / "usr/local/cuda", move)
        nvcc_layout.put_nvcc(wheels, conda, recipe.gcc, self.root)

    def _wheels(self, recipe: Wheels) -> None:
        unpacked = self._new_prefix()
        built = self._new_prefix()
        to_build = recipe
        if recipe.wheels.specs or recipe.sources:
            self._need_container()
        elif self.in_container:
            to_build = replace(recipe, wheels=Packages(self.uv.unpack_those_with_wheels(recipe, unpacked)))
        else:
            self.uv.unpack(recipe, unpacked)
        if self.in_container and (to_build.wheels != Packages() or recipe.sources):
            if recipe.nvcc:
                replace(self, root=Path("/"))._nvcc(recipe.nvcc, with_runtime=True)
                use_compilers(recipe.nvcc.gcc)
            build_in_stage(to_build, self.uv, self.conda, built)
        if recipe.retarget:
            retarget(built if recipe.wheels.specs else unpacked)
        for prefix in (unpacked, built):
            if recipe.torch_has_own_cuda:
                layout.give_cuda_to_torch(prefix)
            _delete(prefix, r"\.a$")
            layout.put_wheels(prefix, self.root / PYTHON[1:], recipe.version, move, PYTHON)

    def _server(self, recipe: Server) -> None:
        if recipe.wheels.wheels.specs:
            raise StepError("The bridge's packages must be locked before they can be installed. Run `tfmatrix lock`.")
        home = f"{PYTHON}/{layout.SERVER}"
        self._install_conda(recipe.python.conda, self.root / home[1:], home, DEBIAN_GLIBC)
        self.uv.unpack(recipe.wheels, unpacked := self._new_prefix())
        layout.put_wheels(unpacked, self.root / home[1:], recipe.python.version, move, home)
        _delete(self.root / home[1:], _NOT_FOR_RUNNING)

    def _headers(self, recipe: Wheels) -> None:
        """Install the headers, and describe them and their libraries to pkg-config."""
        self.uv.unpack(recipe, prefix := self._new_prefix())
        site = layout.site_packages(Path(PYTHON), recipe.version)
        for name, path in list(files_in(prefix)):
            found = re.fullmatch(f"{SITE_PACKAGES}({HEADERS}.*)", name)
            if found:
                move(path, f"{self.root}{site}/{found[1]}")
        api = "-l:libtensorflow_cc.so.2"
        if not any(prefix.rglob(api[3:])):  # before 2.12, the C API is in Python's extension module
            api = "-L${libdir}/python -l:_pywrap_tensorflow_internal.so -Wl,-rpath,${libdir}/python -Wl,--no-as-needed"
            abi_flag = "m" if recipe.version in ("3.6", "3.7") else ""
            api += f" {PYTHON}/lib/libpython{recipe.version}{abi_flag}.so"
            api += f" -Wl,-rpath,{PYTHON}/lib"
        version = next(prefix.glob("lib*/*/*/*.dist-info")).stem.partition("-")[2]
        text = _PKG_CONFIG.format(libdir=site / "tensorflow", version=version, api=api)
        write_whole(self.root / "usr/local/lib/pkgconfig/tensorflow.pc", text.encode())

    def _conda_prefix(self, recipe: CondaPrefix) -> None:
        prefix = self.root / recipe.home.lstrip("/")
        self._install_conda(recipe.conda, prefix, recipe.home, DEBIAN_GLIBC)
        if recipe.for_python:
            _delete(prefix, _NOT_FOR_RUNNING)
            layout.add_pytorch_to_path(self.root / PYTHON[1:], recipe.for_python)
        else:
            _delete(prefix, _MANUALS)
            self._add_launchers(recipe.home)

    def _add_launchers(self, toolchain: str) -> None:
        """Put Bazel and Clang on PATH. The toolchain's other programs stay off it."""
        programs = self.root / "usr/local/bin"
        write_whole(programs / "bazel", Path(__file__).with_name("bazel").read_bytes())
        for name in ("clang", "clang++"):  # through a link, Clang would not find its headers
            write_whole(programs / name, f'#!/bin/sh\nexec {toolchain}/bin/{name} "$@"\n'.encode())

    def install(self, recipe: Recipe) -> None:
        """Put the recipe's files under the root. Their modes do not depend on the umask."""
        match recipe:
            case Python():
                self._install_conda(recipe.conda, self.root / PYTHON[1:], PYTHON, DEBIAN_GLIBC)
                _delete(self.root / PYTHON[1:], _NOT_FOR_RUNNING)
            case Cuda():
                self._cuda(recipe)
            case Nvcc():
                self._nvcc(recipe)
            case Wheels(only_headers=True):
                self._headers(recipe)
            case Wheels():
                self._wheels(recipe)
            case CondaPrefix():
                self._conda_prefix(recipe)
            case Server():
                self._server(recipe)
        for parent, folders, files in os.walk(self.root):
            for path in (f"{parent}/{name}" for name in (*folders, *files)):
                if not os.path.islink(path):
                    os.chmod(path, 0o755 if os.stat(path).st_mode & 0o100 else 0o644)
