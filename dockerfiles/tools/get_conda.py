#!/usr/bin/python3
"""Install conda-forge packages into a prefix: those of the pins file, or else the newest that match."""

import argparse
import asyncio
import hashlib
import os
import re
import shutil
import sys
from itertools import product
from pathlib import Path

from rattler import Channel, Client, Gateway, MatchSpec, RepoDataRecord, VirtualPackage, install, solve
from rattler.networking import RetryMiddleware
from rattler.package_streaming import download_to_path

CACHE = Path("/opt/cache/conda")
DOWNLOADS = Path("/opt/cache/downloads")
CHANNEL = os.environ.get("CONDA_CHANNEL") or "conda-forge"
TIMEOUT = 300
RETRIES = 3
AT_ONCE = 4
SLOWEST_BYTES_PER_SECOND = 200_000


def client(size: int = 0, retries: int = RETRIES) -> Client:
    """rattler's own would wait for ever on a server that has stalled. The limit is on a whole download."""
    return Client([RetryMiddleware(retries)] if retries else [], timeout=TIMEOUT + size // SLOWEST_BYTES_PER_SECOND)


async def download(session: Client, url: str, path: Path, retries: int = RETRIES) -> str:
    """The file's SHA-256, or what the channel said if it will not give it. rattler does not retry a broken body."""
    try:
        await download_to_path(session, url, path)
    except Exception as error:  # rattler has no class for these
        if refusal := re.search(r"client error \(((?!408|429)4\d\d.*?)\)", str(error)):
            return refusal[1]
        if not retries:
            raise LookupError(f"{path.name} cannot be downloaded: {error}") from error
        await asyncio.sleep(RETRIES - retries)
        return await download(session, url, path, retries - 1)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def pinned(session: Client, stem: str, sha256: str) -> RepoDataRecord:
    """Downloads the file that a pin names. The channel's index is not read, as that can take longer than the file."""
    channel, found = str(Channel(CHANNEL).base_url).rstrip("/"), set()
    DOWNLOADS.mkdir(parents=True, exist_ok=True)
    for name, platform in product((f"{stem}.conda", f"{stem}.tar.bz2"), ("linux-64", "noarch")):
        found.add(await download(session, f"{channel}/{platform}/{name}", DOWNLOADS / name))
        if sha256 in found:
            return await RepoDataRecord.from_package_archive(DOWNLOADS / name)
    raise LookupError(
        f"the conda channel has no package that matches {stem} {sha256}; it gave {', '.join(sorted(found))}"
    )


async def all_pinned(lines: list[str]) -> list[RepoDataRecord]:
    """A few at a time, on shared connections: several stages do this at once, and a mirror may refuse too many."""
    pins, turn = [line.split() for line in lines], asyncio.Semaphore(AT_ONCE)
    session = client(max(int(size) for *_, size in pins), retries=0)

    async def one(stem: str, sha256: str) -> RepoDataRecord:
        async with turn:
            return await pinned(session, stem, sha256)

    return await asyncio.gather(*(one(stem, sha256) for stem, sha256, _ in pins))


async def newest(specs: list[str]) -> list[RepoDataRecord]:
    """The newest build that matches each spec, whatever it depends on."""
    found = await Gateway(client=client()).query([CHANNEL], ["linux-64", "noarch"], specs, recursive=False)
    records = []
    for spec in specs:
        matching = [record for source in found for record in source if MatchSpec(spec).matches(record)]
        if not matching:
            raise LookupError(f"the conda channel has no package that matches {spec}")
        records.append(max(matching, key=lambda record: (record.version, record.build_number)))
    return records


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pins", type=Path, required=True)
    parser.add_argument("--no-deps", action="store_true")
    parser.add_argument("prefix", type=Path)
    parser.add_argument("specs", nargs="+")
    args = parser.parse_args()
    if pins := args.pins.read_text().splitlines():
        records = await all_pinned(pins)
    elif args.no_deps:
        records = await newest(args.specs)
    else:
        records = await solve([CHANNEL], args.specs, Gateway(client=client()), virtual_packages=VirtualPackage.detect())
    for record in records:
        print(" +", record.file_name, flush=True)
    patient = client(sum(record.size or 0 for record in records))
    await install(
        records, args.prefix, cache_dir=CACHE, client=patient, execute_link_scripts=False, show_progress=False
    )

    shutil.rmtree(args.prefix / "conda-meta")  # holds the channel's address, and so any password in it
    for record in records:  # for the SBOM
        name, folder = record.name.normalized, Path("/out/usr/share/doc")
        folder /= f"{name}-{record.version}-{record.build}"
        folder.mkdir(parents=True, exist_ok=True)
        facts = {"Name": name, "Version": record.version, "Kind": "conda", "License": record.license or ""}
        (folder / "METADATA").write_text("".join(f"{key}: {value}\n" for key, value in facts.items()))
    for licences in CACHE.glob("*/info/licenses"):
        shutil.copytree(licences, Path("/out/usr/share/doc") / licences.parents[1].name, dirs_exist_ok=True)
    for licence in CACHE.glob("*/info/LICENSE*"):
        folder = Path("/out/usr/share/doc") / licence.parents[1].name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(licence, folder)


if __name__ == "__main__":
    # Python can crash if it shuts down while one of rattler's threads is still at work, so it is not asked to.
    try:
        asyncio.run(main())
    except LookupError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
