"""Decide whether a cell's image may be published, and get that very image into the registry."""

from collections.abc import Callable, Sequence

from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import StepError
from tfmatrix._core.progress import Note
from tfmatrix._core.results import Status
from tfmatrix._engine.image_store import ImageStore
from tfmatrix._engine.transfer import push
from tfmatrix._lock.lock_file import Lock
from tfmatrix._oci.manifests import Manifest
from tfmatrix._oci.registry import Registry
from tfmatrix._oci.uploads import Uploader
from tfmatrix._publish.entries import Entry
from tfmatrix._reports.merge import Record
from tfmatrix._reports.staleness import why_not_passed


def reason_to_withhold(record: Record, cell: Cell, lock: Lock, allow_preflight: bool) -> str | None:
    if record.status is Status.CPU_PASSED:
        return "that result is of a mounted or host environment, and not of an image; run `tfmatrix build`"
    if record.status is Status.PREFLIGHT_PASSED and not allow_preflight and not why_not_passed(record, cell, lock):
        return "it passed the preflight only; validate it on a GPU, or give --allow-preflight"
    return why_not_passed(record, cell, lock)


def _in_registry(record: Record, registry: Registry, known: Sequence[Entry]) -> list[tuple[Manifest, int]]:
    """Find the copies of the validated image that the report or the catalog names."""
    image_ids = {result.image_id for result in record.results}
    pushed = None
    if record.digest:
        pushed = registry.whole_image(record.digest)
    # An image's ID is one digest or the other, by the kind of image store.
    own_digests = image_ids | {result.config_digest for result in record.results}
    if pushed and not own_digests & {pushed[0].digest, pushed[0].parts[0][0]}:
        raise StepError(f"{record.digest} is not the image that was validated")
    listed = (registry.whole_image(entry.digest) for entry in known if entry.image_id in image_ids)
    return list(filter(None, [pushed, *listed]))


def upload(
    record: Record, uploader: Uploader, known: Sequence[Entry], connect: Callable[[], ImageStore], note: Note
) -> tuple[Manifest, int]:
    """Return an image's manifest and size in the registry.

    An engine is needed only if it is not there yet, or not as zstd.
    """
    copies = _in_registry(record, uploader.registry, known)
    fitting = [copy for copy in copies if not uploader.zstd or b"+zstd" in copy[0].content]
    if fitting:
        return fitting[0]
    store = connect()
    image_id = next(filter(None, (store.engine.image_id(one.image_id) for one in record.results)), None)
    if not image_id:
        if copies:
            note(f"{record.id} is not on this engine, so it stays as it was pushed, with gzip layers.")
            return copies[0]
        raise StepError("the image that was validated is neither on this engine nor in the registry")
    note(f"Pushing {record.id}.")
    there = uploader.registry.whole_image(push(store, uploader, image_id, record.id)[0])
    if there:
        return there
    raise StepError("it was pushed, but the registry does not hold all of it")
