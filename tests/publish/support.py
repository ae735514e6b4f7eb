"""Made-up images, small enough to put in a real registry by the hundred."""

import json
from collections import defaultdict

from tfmatrix._compat.choose import choose
from tfmatrix._compat.gpus import named_gpu
from tfmatrix._compat.tables import TABLES
from tfmatrix._core.results import Result, Status
from tfmatrix._lock.lock_file import Lock
from tfmatrix._oci.manifests import digest_of_bytes
from tfmatrix._publish.catalog import add_to_catalog, read_catalog
from tfmatrix._publish.documents import document_manifest, put_document
from tfmatrix._publish.make_entry import make_entry
from tfmatrix._publish.tags import move_tags

_CONTENTS = {}


def entry(tensorflow, on="T4", date="2026-01-01T00:00:00Z", build=1, packages=()):
    """Make the entry of a release's best known stack, as if it had been validated on the GPU named, or on none."""
    cell = choose(TABLES.tensorflow(tensorflow), ())
    content = json.dumps([cell.id, build]).encode()
    digest = digest_of_bytes(document_manifest(content, "image"))
    _CONTENTS[digest] = content
    facts = (Status.PREFLIGHT_PASSED, ())
    if on:
        gpu = named_gpu(on)
        facts = (Status.GPU_VALIDATED, (), gpu.name, gpu.capability)
    found = [(url, "") for url in packages]
    result = Result(cell.id, "image", digest_of_bytes(content), *facts, date=date, inputs="key", packages=found)
    return make_entry(cell, Lock(packages=defaultdict(tuple)), digest, 2_500_000_000, [result])


def push(registry, *entries):
    for one in entries:
        put_document(registry, f"candidate-{one.id}-{one.image_id[7:19]}", _CONTENTS[one.digest], "image")


def add(registry, *entries):
    push(registry, *entries)
    add_to_catalog(registry, read_catalog(registry), entries)


def publish(registry, *entries):
    add(registry, *entries)
    move_tags(registry, entries, print)
