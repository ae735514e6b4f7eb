"""One image on one kind of GPU: whether it needs a job, the job, and what the job's end means."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from tfmatrix._advice.diagnosis import with_findings
from tfmatrix._cluster.bundle import make_bundle
from tfmatrix._cluster.dispatch import Ended
from tfmatrix._cluster.scheduler import GpuKind, JobRequest
from tfmatrix._compat.images import cannot_run
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.machines import Gpu, Machine
from tfmatrix._core.progress import Log
from tfmatrix._core.results import Result, Status
from tfmatrix._engine.credentials import open_registry
from tfmatrix._images.registry_images import RegistryImage
from tfmatrix._oci.manifests import DIGEST, DamagedError
from tfmatrix._validate.image_checks import ImageChecks
from tfmatrix._validate.machine_faults import machines_fault
from tfmatrix._validate.probe_report import Subject, about_image
from tfmatrix._validate.result_cache import result_key
from tfmatrix._validate.user_tests import tests_key


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower())) - {"nvidia", "tesla", "shared"}


def _is_the_image(known: Result, reported: str) -> bool:
    """Return whether the image that a node names is the one that was asked for.

    A node that has pulled one image under two digests, as with gzip and with zstd, may name either.
    """
    digests = DIGEST.findall(reported)
    if not digests:
        return False
    if digests[-1] in (known.digest, known.config_digest, known.image_id):
        return True
    with suppress(HostError, DamagedError):
        registry = open_registry(known.image.partition("@")[0])
        asked, ran = (registry.manifest(str(digest)) for digest in (known.digest, digests[-1]))
        return bool(asked and ran and asked.parts[0] == ran.parts[0])
    return False


@dataclass(frozen=True)
class ClusterJob:
    image: RegistryImage
    kind: GpuKind | None
    """None asks for no GPU."""
    place: str
    timeout: float

    @property
    def kind_name(self) -> str:
        return str(self.kind or "no GPU")

    @property
    def title(self) -> str:
        return f"{self.image.known.id} on {self.kind_name}"

    @cached_property
    def _tests(self) -> str | None:
        return tests_key(self.image.cell.customisation)

    @cached_property
    def key(self) -> str:
        machine = [self.place, self.kind_name]
        image = self.image
        return result_key(contents=image.known.digest, claims=image.expected, tests=self._tests, machine=machine)

    @cached_property
    def _checks(self) -> ImageChecks:
        known = self.image.known
        subject = Subject(known.id, known.image, known.image_id)
        return ImageChecks(self.image.cell, subject, self.image.expected, bool(self.kind), self.timeout)

    def claims(self, gpu: Gpu) -> bool:
        return gpu.capability in self.image.capabilities

    def why_unsupported(self) -> str | None:
        """Say why the image cannot run on this kind. Where the rules do not know, a job is the way to find out."""
        if not self.kind:
            return None
        gpu = self.kind.gpu
        if gpu and not self.claims(gpu) and cannot_run(self.image.cell, gpu):
            return f"the image does not support compute capability {gpu.capability}"
        machine = Machine((gpu,) if gpu else (), self.kind.driver, "linux")
        if not self.image.driver_floor.admits(machine):
            return f"the image needs driver {self.image.driver_floor.on(machine)} or later"
        return None

    def earlier_pass(self, by_key: Mapping[str, Result]) -> Result | None:
        result = by_key.get(self.key)
        if result and result.status is not Status.FAILED:
            return replace(result, reused=True)
        return None

    @property
    def has_passed_in_catalog(self) -> bool:
        """Return whether the catalog has a pass on this model of GPU with this very driver."""
        kind = self.kind
        if not (kind and kind.driver):
            return False
        same_driver = (one for one in self.image.published_passes if one.driver == kind.driver)
        return any(_words(kind.name) <= _words(str(one.device_name)) for one in same_driver)

    def request(self) -> JobRequest:
        seconds = sum(seconds for _, seconds in self._checks.jobs())
        return JobRequest(
            self.title, self.image.known.image, self.kind, lambda: make_bundle(self._checks.jobs()), seconds
        )

    def result(self, ended: Ended, log: Log) -> Result:
        """Return what the job measured. Raise StepError if the machine was at fault."""
        known = self.image.known
        state = ended.state
        if not ended.outcomes:
            raise state.fault or StepError("The job gave no result.", "job-failed")
        if state.image is not None and not _is_the_image(known, state.image):
            raise StepError(f"The node says that it ran {state.image or 'an unknown image'}.", "other-image")
        result = self._checks.read(ended.outcomes, log)
        fault = machines_fault(result, needs_gpu=bool(self.kind))
        if fault:
            raise fault
        job = {"place": self.place, "kind": self.kind_name, "node": state.node, "key": self.key}
        return with_findings(about_image(replace(result, measured={**result.measured, "job": job}), known))
