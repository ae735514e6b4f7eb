"""Install conda-forge's packages with rattler, which downloads and unpacks each one once."""

import asyncio
import shutil
from dataclasses import dataclass
from pathlib import Path

from rattler import Config, PackageCache, ValidationMode, install

from tfmatrix._core.errors import HostError, StepError, raise_if_tool_ran_out_of_disk
from tfmatrix._core.host_settings import HostSettings, patience
from tfmatrix._core.pins import Pin, download_size
from tfmatrix._install.conda_search import channel_url, find_conda, patient_client, record_of, with_files
from tfmatrix._install.recipe import Packages

_TIMEOUT = 300
_TRIES = 3
"""A download that breaks off is tried this many times."""
_SLOWEST_BYTES_PER_SECOND = 200_000


@dataclass(frozen=True)
class Conda:
    cache: Path
    host: HostSettings

    def install(
        self, packages: Packages, prefix: Path, *, glibc: str | None = None, linked: bool = False, home: str = ""
    ) -> tuple[Pin, ...]:
        """Install conda packages without running their scripts.

        `glibc` is as in `find_conda`. `home` is where they will be used.

        Their files are copies or, if `linked`, hard links to the cache.
        """
        if packages.specs:
            pins = find_conda(packages.specs, self.host, glibc)
        else:
            pins = with_files(packages.pins, self.host)
        if not pins:
            return ()
        channel = channel_url(self.host)
        seconds = patience(_TIMEOUT + download_size(pins) // _SLOWEST_BYTES_PER_SECOND)
        cache = PackageCache.new_layered([self.cache], validation_mode=ValidationMode.full())  # it may have been purged
        for tries_left in reversed(range(_TRIES)):
            work = install(
                [record_of(pin, channel) for pin in pins],
                prefix,
                package_cache=cache,
                client=patient_client(seconds),
                config=Config.from_toml(f"allow-hard-links = {str(linked).lower()}\nconcurrency.downloads = 4"),
                alternative_target_prefix=home or None,
                execute_link_scripts=False,
                show_progress=False,
            )
            try:
                asyncio.run(asyncio.wait_for(work, patience(seconds * _TRIES)))
                break
            except TimeoutError:
                raise HostError(
                    f"The conda channel did not give its packages in {patience(seconds * _TRIES)} s."
                ) from None
            except Exception as error:  # rattler has no classes for these
                said = self.host.redact(" ".join(str(error).split()))
                raise_if_tool_ran_out_of_disk(said, self.cache.parent)
                if not (tries_left and "response body" in said):
                    kind = StepError if "mismatch" in said else HostError
                    raise kind(f"conda's packages cannot be installed: {said}") from None
        shutil.rmtree(prefix / "conda-meta")  # it has the channel's address, and so any password in it
        return pins
