"""A cell's software bill of materials, as CycloneDX 1.6. The same input gives the same bytes."""

import json
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from tfmatrix import __version__
from tfmatrix._compat.retargeting import WHAT_WAS_CHANGED
from tfmatrix._core.cells import Cell
from tfmatrix._core.pins import Pin
from tfmatrix._lock.layers import installed_pins
from tfmatrix._lock.lock_file import Lock
from tfmatrix._publish.inventory import Package

_URL_STARTS = {"wheels": "pkg:pypi", "git": "pkg:pypi", "conda": "pkg:conda", "debs": "pkg:deb/debian"}


def _locked(cell: Cell, lock: Lock) -> Iterator[tuple[str, Pin]]:
    for source, pin in sorted(installed_pins(cell, lock), key=repr):
        yield f"{_URL_STARTS[source]}/{quote(pin.name)}@{quote(pin.version)}", pin


def _identity(url: str) -> tuple[str, str, str]:
    package = Package.from_url(url)
    return package.kind, package.name, package.version


def _component(url: str, licence: str, pin: Pin | None) -> dict[str, Any]:
    """Describe one package. A pin with several hashes does not say which file was installed."""
    kind, name, version = _identity(url)
    component: dict[str, Any] = {"bom-ref": url, "type": "library", "name": name, "version": version, "purl": url}
    if licence:
        component["licenses"] = [{"license": {"name": licence}}]
    if pin and len(pin.sha256) == 1:
        component["hashes"] = [{"alg": "SHA-256", "content": pin.sha256[0]}]
    if kind == "conda" and name in ("python", "openssl"):  # scanners have no advisories by conda's names
        component["cpe"] = f"cpe:2.3:a:{name}:{name}:{version}:*:*:*:*:*:*:*"
    return component


def _mark_as_changed(component: dict[str, Any]) -> None:
    """Mark the retargeted TensorFlow.

    The official wheel is its ancestor, and only the ancestor has the wheel's hash.
    """
    official = {name: value for name, value in component.items() if name != "bom-ref"}
    component.pop("hashes", None)
    component["pedigree"] = {
        "ancestors": [official],
        "patches": [{"type": "unofficial"}],
        "notes": f"{WHAT_WAS_CHANGED}.",
    }


def sbom_of(cell: Cell, lock: Lock, found: Sequence[Sequence[str]]) -> str:
    """Write a cell's SBOM.

    `found` has what validation found in the image. Only that gives the base's packages, and the licences.
    """
    pins = {_identity(url): (url, pin) for url, pin in _locked(cell, lock)}
    packages = {identity: (url, "") for identity, (url, _) in pins.items()}
    packages |= {_identity(url): (url, licence) for url, licence in found}
    components = [_component(*packages[key], pins[key][1] if key in pins else None) for key in sorted(packages)]
    if cell.is_retargeted:
        for component in (one for one in components if one["name"] == "tensorflow"):
            _mark_as_changed(component)
    system = next((url.split("distro=")[1].split("&")[0] for url, _ in found if "distro=" in url), None)
    if system:
        name, _, version = system.rpartition("-")
        components.append({"bom-ref": system, "type": "operating-system", "name": name, "version": version})
    image = {"bom-ref": cell.id, "type": "container", "name": "tensorflow", "version": cell.id}
    tool = {"type": "application", "name": "tfmatrix", "version": __version__}
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {"component": image, "tools": {"components": [tool]}},
        "components": components,
        # Never "complete": a wheel may hold libraries that it does not declare.
        "compositions": [{"aggregate": "unknown" if found else "incomplete", "assemblies": [cell.id]}],
    }
    return json.dumps(document, indent=2) + "\n"
