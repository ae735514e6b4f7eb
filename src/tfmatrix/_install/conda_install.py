"""Install conda-forge's packages with rattler, which downloads and unpacks each one once."""

import asyncio
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import requests
from rattler import BuildString, Channel, Config, PackageRecord, RepoDataRecord, install

from tfmatrix._compat.index import TIMEOUT, connect
from tfmatrix._core.errors import HostError, StepError, raise_if_tool_ran_out_of_disk
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.stored import read_cache, write_json
from tfmatrix._lock.conda import channel_of, patient_client
from tfmatrix._lock.lock_file import Pin


@dataclass(frozen=True)
class Conda:
    cache: Path
    host: HostSettings
    timeout: float

    def _record(self, session: requests.Session, pin: Pin) -> RepoDataRecord:
        """A pin names neither the file's folder nor its kind, so the channel is asked once for the one of that size."""
        channel, noted = str(Channel(channel_of(self.host)).base_url).rstrip("/"), self.cache / "names" / pin.sha256[0]
        if not (path := read_cache(noted).get("path")):
            places = product((".conda", ".tar.bz2"), ("linux-64", "noarch"))
            for path in (f"{subdir}/{pin.name}-{pin.version}-{pin.build}{kind}" for kind, subdir in places):
                answer = session.head(f"{channel}/{path}", allow_redirects=True, timeout=TIMEOUT)
                if answer.status_code not in (403, 404):
                    answer.raise_for_status()
                if answer.ok and (not pin.size or int(answer.headers.get("Content-Length") or pin.size) == pin.size):
                    break
            else:
                raise StepError(
                    f"The conda channel has no {pin.name} {pin.version} {pin.build}; see `tfmatrix lock --upgrade`."
                )
            write_json(noted, {"path": path})
        subdir, name = path.split("/")
        record = PackageRecord(
            pin.name, pin.version, BuildString(pin.build), 0, subdir, sha256=bytes.fromhex(pin.sha256[0])
        )
        return RepoDataRecord(record, name, f"{channel}/{path}", channel)

    def install(self, pins: Sequence[Pin], prefix: Path, linked: bool = False) -> None:
        """It runs none of their scripts. Their files are copies or, if `linked`, hard links to the cache."""
        with connect(self.host) as session, ThreadPoolExecutor(8) as pool:
            records = list(pool.map(lambda pin: self._record(session, pin), pins))
        client = patient_client(int(self.timeout))
        config = Config.from_toml(f"allow-hard-links = {str(linked).lower()}")
        try:
            asyncio.run(
                install(
                    records,
                    prefix,
                    self.cache,
                    client=client,
                    config=config,
                    execute_link_scripts=False,
                    show_progress=False,
                )
            )
        except Exception as error:  # rattler has no classes for these
            said = self.host.redact(" ".join(str(error).split()))
            raise_if_tool_ran_out_of_disk(said, self.cache.parent)
            raise (StepError if "mismatch" in said else HostError)(
                f"conda's packages cannot be installed: {said}"
            ) from None
        shutil.rmtree(prefix / "conda-meta")  # it has the channel's address, and so any password in it
