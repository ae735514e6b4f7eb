"""Find conda-forge's packages with rattler, for the image's platform and not the host's."""

import asyncio
import os
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen  # the installer's container has no `requests`

from rattler import (
    BuildString,
    Channel,
    Client,
    Gateway,
    GenericVirtualPackage,
    MatchSpec,
    PackageName,
    PackageRecord,
    RepoDataRecord,
    Version,
    solve,
)
from rattler.exceptions import FetchRepoDataError, GatewayError, SolverError
from rattler.networking import RetryMiddleware
from rattler.platform.subdir import SubdirLiteral

from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.host_settings import HostSettings, patience
from tfmatrix._core.pins import Pin

_TIMEOUT = 900
_REQUEST_TIMEOUT = 300
"""An index can be tens of megabytes."""


def channel_of(host: HostSettings) -> str:
    if host.ca_bundle:
        os.environ["SSL_CERT_FILE"] = str(host.ca_bundle)  # rattler takes it no other way
    return host.build_args.get("CONDA_CHANNEL", "conda-forge")


def patient_client(timeout: int) -> Client:
    """Make a client with a timeout. Without a timeout, rattler waits for ever on a server that has stalled."""
    return Client([RetryMiddleware(3)], timeout=patience(timeout))


def channel_url(host: HostSettings) -> str:
    return str(Channel(channel_of(host)).base_url).rstrip("/")


def record_of(pin: Pin, channel: str) -> RepoDataRecord:
    """Turn a pin into rattler's record. It need not be in the channel's index, which drops broken packages."""
    subdir, name = pin.file.split("/")
    sha256 = bytes.fromhex(pin.sha256[0])
    record = PackageRecord(pin.name, pin.version, BuildString(pin.build), 0, subdir, sha256=sha256, size=pin.size)
    return RepoDataRecord(record, name, f"{channel}/{pin.file}", channel)


async def _newest(gateway: Gateway, channel: str, spec: str) -> RepoDataRecord:
    name, _, wanted = spec.partition(" ")
    found = await gateway.query([channel], ["linux-64", "noarch"], [name], recursive=False)
    records = [record for source in found for record in source]
    matching = [record for record in records if MatchSpec(spec).matches(record)]
    if matching:
        return max(matching, key=lambda record: (record.version, record.build_number))
    asked = Version(wanted.split(" ")[0].strip("=.*") or "0")
    versions = sorted({str(record.version) for record in records}, key=Version)
    below = [version for version in versions if Version(version) <= asked]
    nearest = " and ".join(below[-1:] + versions[len(below) :][:1])
    raise StepError(
        f"The conda channel has no {spec}; "
        + (f"nearest: {nearest}." if nearest else "it has no other version either.")
    )


async def _records(
    specs: Sequence[str], channel: str, glibc: str | None, installed: Sequence[RepoDataRecord]
) -> list[RepoDataRecord]:
    gateway = Gateway(client=patient_client(_REQUEST_TIMEOUT))
    records = await asyncio.gather(*(_newest(gateway, channel, spec) for spec in specs))
    if not glibc:
        return records
    versions = {"__glibc": glibc, "__linux": "4.18", "__unix": "0"}
    system = [GenericVirtualPackage(PackageName(n), Version(v), BuildString("0")) for n, v in versions.items()]
    wanted = [*specs, *(record.name.normalized for record in installed)]
    platforms: list[SubdirLiteral] = ["linux-64", "noarch"]
    return await solve([channel], wanted, gateway, platforms, pinned_packages=installed, virtual_packages=system)


def _pin(record: RepoDataRecord) -> Pin:
    if not record.sha256:
        raise HostError(f"The conda channel gives no SHA-256 for {record.file_name}; lock through one that does.")
    name = record.name.normalized
    file = "/".join([record.url.split("/")[-2], record.file_name])
    return Pin(name, str(record.version), record.size or 0, (record.sha256.hex(),), str(record.build), file)


def find_conda(
    specs: Sequence[str], host: HostSettings, glibc: str | None = None, beside: Sequence[Pin] = ()
) -> tuple[Pin, ...]:
    """Find the newest packages that match.

    Given a glibc, add the dependencies that suit it and the packages `beside`.
    """
    installed = [record_of(pin, channel_url(host)) for pin in with_files(beside, host)]
    try:
        records = asyncio.run(asyncio.wait_for(_records(specs, channel_of(host), glibc, installed), patience(_TIMEOUT)))
    except SolverError as error:
        raise StepError(host.redact(" ".join(str(error).split()))) from None
    except (GatewayError, FetchRepoDataError, TimeoutError) as error:
        raise HostError(
            "The conda channel cannot be used; check TFMATRIX_CONDA_CHANNEL, https_proxy and SSL_CERT_FILE. "
            + (host.redact(" ".join(str(error).split())) or f"It gave no answer in {patience(_TIMEOUT)} s.")
        ) from None
    return tuple(sorted(map(_pin, records), key=lambda pin: pin.name))


def _file_by_its_name(pin: Pin, host: HostSettings) -> str | None:
    """Look for a package's file directly.

    A package that was marked as broken has left the channel's index, and can still be downloaded.
    """
    channel = urlsplit(channel_url(host))
    login, _, address = channel.netloc.rpartition("@")
    for file in (f"{subdir}/{pin.stem}.{kind}" for subdir in ("linux-64", "noarch") for kind in ("conda", "tar.bz2")):
        request = Request(f"{channel.scheme}://{address}{channel.path}/{file}", method="HEAD")
        if login:
            request.add_unredirected_header("Authorization", f"Basic {b64encode(unquote(login).encode()).decode()}")
        with suppress(OSError), urlopen(request, timeout=patience(_REQUEST_TIMEOUT)) as answer:
            if answer.headers["Content-Length"] == str(pin.size):
                return file
    return None


def with_files(pins: Sequence[Pin], host: HostSettings) -> tuple[Pin, ...]:
    """Ask the channel for the file of each pin that names none, as in a lock of format 1."""
    unnamed = [pin for pin in pins if not pin.file]
    specs = [f"{pin.name} =={pin.version} {pin.build}[sha256={pin.sha256[0]}]" for pin in unnamed]
    try:
        found = {}
        if specs:
            found = {pin.name: pin.file for pin in find_conda(specs, host)}
    except StepError:
        found = {pin.name: _file_by_its_name(pin, host) or "" for pin in unnamed}
        if not all(found.values()):
            raise
    return tuple(replace(pin, file=pin.file or found[pin.name]) for pin in pins)
