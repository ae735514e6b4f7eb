"""Install conda-forge's packages with rattler, which downloads and unpacks each one once."""

import asyncio
import shutil
from dataclasses import dataclass
from pathlib import Path

from rattler import BuildString, Channel, Config, PackageRecord, RepoDataRecord, install

from tfmatrix._core.errors import HostError, StepError, raise_if_tool_ran_out_of_disk
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.pins import Pin, download_size
from tfmatrix._install.conda_search import channel_of, find_conda, patient_client, with_files
from tfmatrix._install.recipe import Packages

_TIMEOUT = 300
_TRIES = 3
"""For a download that breaks off."""
_SLOWEST_BYTES_PER_SECOND = 200_000


def _record(pin: Pin, channel: str) -> RepoDataRecord:
    subdir, name = pin.file.split("/")
    record = PackageRecord(
        pin.name, pin.version, BuildString(pin.build), 0, subdir, sha256=bytes.fromhex(pin.sha256[0])
    )
    return RepoDataRecord(record, name, f"{channel}/{pin.file}", channel)


@dataclass(frozen=True)
class Conda:
    cache: Path
    host: HostSettings

    def install(
        self, packages: Packages, prefix: Path, *, glibc: str | None = None, linked: bool = False, home: str = ""
    ) -> tuple[Pin, ...]:
        """It runs none of their scripts. `glibc` is as `find_conda` takes it, and `home` is where they will be used.

        Their files are copies or, if `linked`, hard links to the cache.
        """
        pins = find_conda(packages.specs, self.host, glibc) if packages.specs else with_files(packages.pins, self.host)
        if not pins:
            return ()
        channel = str(Channel(channel_of(self.host)).base_url).rstrip("/")
        for tries_left in reversed(range(_TRIES)):
            work = install(
                [_record(pin, channel) for pin in pins],
                prefix,
                self.cache,
                client=patient_client(_TIMEOUT + download_size(pins) // _SLOWEST_BYTES_PER_SECOND),
                config=Config.from_toml(f"allow-hard-links = {str(linked).lower()}\nconcurrency.downloads = 4"),
                alternative_target_prefix=home or None,
                execute_link_scripts=False,
                show_progress=False,
            )
            try:
                asyncio.run(work)
                break
            except Exception as error:  # rattler has no classes for these
                said = self.host.redact(" ".join(str(error).split()))
                raise_if_tool_ran_out_of_disk(said, self.cache.parent)
                if not (tries_left and "response body" in said):
                    kind = StepError if "mismatch" in said else HostError
                    raise kind(f"conda's packages cannot be installed: {said}") from None
        shutil.rmtree(prefix / "conda-meta")  # it has the channel's address, and so any password in it
        return pins
