"""Find conda-forge's packages with rattler, for the image's platform and not the host's."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace

from rattler import (
    BuildString,
    Client,
    Gateway,
    GenericVirtualPackage,
    MatchSpec,
    PackageName,
    RepoDataRecord,
    Version,
    solve,
)
from rattler.exceptions import FetchRepoDataError, GatewayError, SolverError
from rattler.networking import RetryMiddleware

from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.pins import Pin

_TIMEOUT = 900
_REQUEST_TIMEOUT = 300
"""An index can be tens of megabytes."""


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


async def _records(specs: Sequence[str], channel: str, glibc: str | None) -> list[RepoDataRecord]:
    gateway = Gateway(client=patient_client(_REQUEST_TIMEOUT))
    records = await asyncio.gather(*(_newest(gateway, channel, spec) for spec in specs))
    if not glibc:
        return records
    versions = {"__glibc": glibc, "__linux": "4.18", "__unix": "0"}
    system = [GenericVirtualPackage(PackageName(n), Version(v), BuildString("0")) for n, v in versions.items()]
    return await solve([channel], specs, gateway, ["linux-64", "noarch"], virtual_packages=system)


def _pin(record: RepoDataRecord) -> Pin:
    if not record.sha256:
        raise HostError(f"The conda channel gives no SHA-256 for {record.file_name}; lock through one that does.")
    name, file = record.name.normalized, "/".join([record.url.split("/")[-2], record.file_name])
    return Pin(name, str(record.version), record.size or 0, (record.sha256.hex(),), str(record.build), file)


def find_conda(specs: Sequence[str], host: HostSettings, glibc: str | None = None) -> tuple[Pin, ...]:
    """The newest that match. Given a glibc, they come with the dependencies that suit it."""
    try:
        records = asyncio.run(asyncio.wait_for(_records(specs, channel_of(host), glibc), _TIMEOUT))
    except SolverError as error:
        raise StepError(host.redact(" ".join(str(error).split()))) from None
    except (GatewayError, FetchRepoDataError, TimeoutError) as error:
        raise HostError(
            "The conda channel cannot be used; check TFMATRIX_CONDA_CHANNEL, https_proxy and SSL_CERT_FILE. "
            + host.redact(" ".join(str(error).split()))
        ) from None
    return tuple(sorted(map(_pin, records), key=lambda pin: pin.name))


def exact_spec(pin: Pin) -> str:
    return f"{pin.name} =={pin.version} {pin.build}"


def with_files(pins: Sequence[Pin], host: HostSettings) -> tuple[Pin, ...]:
    """The channel is asked for the file of each pin that names none."""
    specs = [f"{exact_spec(pin)}[sha256={pin.sha256[0]}]" for pin in pins if not pin.file]
    found = {pin.name: pin.file for pin in find_conda(specs, host)} if specs else {}
    return tuple(replace(pin, file=pin.file or found[pin.name]) for pin in pins)
