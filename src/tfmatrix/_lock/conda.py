"""Resolve conda-forge packages with rattler, for the image's platform and not the host's."""

import asyncio
import os
import shutil
from pathlib import Path

from rattler import (
    BuildString,
    Client,
    Gateway,
    GenericVirtualPackage,
    MatchSpec,
    PackageName,
    RepoDataRecord,
    Version,
    install,
    solve,
)
from rattler.exceptions import FetchRepoDataError, GatewayError, SolverError
from rattler.networking import RetryMiddleware

from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._lock.keys import Request
from tfmatrix._lock.lock_file import Pin
from tfmatrix._lock.survey import USUAL_GLIBC

_TIMEOUT = 900
_REQUEST_TIMEOUT = 300
"""An index can be tens of megabytes."""
_PACKAGE_TIMEOUT = 3600
"""CUDA's are about a gigabyte."""


def channel_of(host: HostSettings) -> str:
    if host.ca_bundle:
        os.environ["SSL_CERT_FILE"] = str(host.ca_bundle)  # rattler takes it no other way
    return host.build_args.get("CONDA_CHANNEL", "conda-forge")


def patient_client(timeout: int) -> Client:
    """Without a timeout, rattler waits for ever on a server that has stalled."""
    return Client([RetryMiddleware(3)], timeout=timeout)


async def _newest(gateway: Gateway, channel: str, spec: str) -> RepoDataRecord:
    name, _, wanted = spec.partition(" ")
    found = await gateway.query([channel], ["linux-64", "noarch"], [name], recursive=False)
    records = [record for source in found for record in source]
    if matching := [record for record in records if MatchSpec(spec).matches(record)]:
        return max(matching, key=lambda record: (record.version, record.build_number))
    asked = Version(wanted.split(" ")[0].strip("=.*") or "0")
    versions = sorted({str(record.version) for record in records}, key=Version)
    below = [version for version in versions if Version(version) <= asked]
    nearest = " and ".join(below[-1:] + versions[len(below) :][:1])
    raise StepError(
        f"The conda channel has no {spec}; "
        + (f"nearest: {nearest}." if nearest else "it has no other version either.")
    )


async def _records(request: Request, channel: str, glibc: str) -> list[RepoDataRecord]:
    gateway = Gateway(client=patient_client(_REQUEST_TIMEOUT))
    records = [await _newest(gateway, channel, spec) for spec in request.specs]
    if not request.owner:
        return records
    versions = {"__glibc": glibc, "__linux": "4.18", "__unix": "0"}
    system = [GenericVirtualPackage(PackageName(n), Version(v), BuildString("0")) for n, v in versions.items()]
    return await solve([channel], request.specs, gateway, ["linux-64", "noarch"], virtual_packages=system)


def _find(request: Request, host: HostSettings, glibc: str) -> list[RepoDataRecord]:
    try:
        channel = channel_of(host)
        return asyncio.run(asyncio.wait_for(_records(request, channel, glibc), _TIMEOUT))
    except SolverError as error:
        raise StepError(host.redact(" ".join(str(error).split()))) from None
    except (GatewayError, FetchRepoDataError, TimeoutError) as error:
        raise HostError(
            "The conda channel cannot be used; check TFMATRIX_CONDA_CHANNEL, https_proxy and SSL_CERT_FILE. "
            + host.redact(" ".join(str(error).split()))
        ) from None


def unpack_conda(spec: str, folder: Path, host: HostSettings) -> None:
    records = _find(Request("conda", (spec,)), host, USUAL_GLIBC)
    files, cache, client = folder / "files", folder / "cache", patient_client(_PACKAGE_TIMEOUT)
    asyncio.run(
        install(records, files, cache_dir=cache, client=client, execute_link_scripts=False, show_progress=False)
    )
    shutil.rmtree(cache)


def resolve_conda(request: Request, host: HostSettings, glibc: str = USUAL_GLIBC) -> tuple[Pin, ...]:
    pins = []
    for record in _find(request, host, glibc):
        if not record.sha256:
            raise HostError(f"The conda channel gives no SHA-256 for {record.file_name}; lock through one that does.")
        pins.append(
            Pin(
                record.name.normalized, str(record.version), record.size or 0, (record.sha256.hex(),), str(record.build)
            )
        )
    return tuple(sorted(pins, key=lambda pin: pin.name))
