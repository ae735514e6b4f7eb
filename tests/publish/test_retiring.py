"""`tfmatrix retire` and `tfmatrix prune`, in a real registry."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.publish.support import entry, publish, push
from tfmatrix._engine.credentials import open_registry
from tfmatrix._images.retire_images import retire_images
from tfmatrix._oci.referrers import SBOM_TYPE, attach
from tfmatrix._publish.catalog import add_to_catalog, format_entries, read_catalog
from tfmatrix._publish.documents import put_document
from tfmatrix._publish.tags import move_tags

FLAWED = entry("2.19.1", "H100", "2026-01-01T00:00:00Z", build=1)
PATCHED = entry("2.19.1", "T4", "2026-02-01T00:00:00Z", build=2)
OLDER = entry("2.15.1")


def tags_of(registry, image):
    return {tag for tag in registry.tags() if registry.digest_of(tag) == image.digest}


def as_released_clients_see_it(registry):
    return {one.digest for one in read_catalog(registry).listed}


@pytest.mark.parametrize("deletes", [True, False])
def test_a_retired_image_has_no_tag_and_no_entry_but_can_still_be_pulled_by_digest(cli, new_registry, deletes):
    registry = open_registry(new_registry(delete=deletes).repository)
    publish(registry, OLDER, FLAWED)
    result = cli("retire", registry.repository, "tf2.19*", "--reason", "CVE-1")
    assert result.exit_code == 0
    assert "tf2.19 is withdrawn" in result.stdout
    assert tags_of(registry, FLAWED) == set()
    assert ("tf2.19" in registry.tags()) is not deletes
    assert registry.digest_of("latest") == OLDER.digest
    assert as_released_clients_see_it(registry) == {OLDER.digest}
    assert registry.whole_image(FLAWED.digest)
    assert OLDER.digest in cli("pull", registry.repository, "--gpu", "H100", "--dry-run").stdout

    publish(registry, PATCHED)
    assert registry.digest_of("tf2.19") == PATCHED.digest


def test_the_tags_go_to_an_urgent_patch_that_no_gpu_has_validated(cli, registry):
    urgent = entry("2.19.1", None, "2026-02-01T00:00:00Z", build=2)
    publish(registry, FLAWED, urgent)
    assert registry.digest_of("latest") == FLAWED.digest
    cli("retire", registry.repository, FLAWED.digest[:19], "--reason", "CVE-1")
    assert {"latest", "tf2.19", urgent.id} <= tags_of(registry, urgent)


def test_superseded_spares_the_newest_image_and_a_dry_run_changes_nothing(cli, registry):
    publish(registry, OLDER, FLAWED, PATCHED)
    command = ("retire", registry.repository, "*", "--superseded", "--reason", "patched", "--json")
    before = registry.tags()
    assert json.loads(cli(*command, "--dry-run").stdout)["retired"] == [{"id": FLAWED.id, "digest": FLAWED.digest}]
    assert registry.tags() == before
    cli(*command)
    assert as_released_clients_see_it(registry) == {OLDER.digest, PATCHED.digest}
    assert cli(*command).exit_code == 0


@pytest.mark.parametrize("pattern", ["tf2.20*", "sha256:" + "0" * 64, "latest", "", "[", "sha256:"])
def test_a_pattern_that_matches_nothing_changes_nothing(cli, registry, pattern):
    publish(registry, FLAWED)
    before = {tag: registry.digest_of(tag) for tag in registry.tags()}
    result = cli("retire", registry.repository, FLAWED.digest, pattern, "--reason", "CVE-1")
    assert result.exit_code == 2
    assert "matches no image" in result.stderr
    assert {tag: registry.digest_of(tag) for tag in registry.tags()} == before


def test_a_reason_stays_text(cli, registry):
    reason = "[bold]<b>$(id)</b> \x1b[2J\nzweite Zeile: ü"
    publish(registry, FLAWED)
    cli("retire", registry.repository, FLAWED.digest, "--reason", reason)
    (listed,) = json.loads(cli("list", registry.repository, "--retired", "--json").stdout)["images"]
    assert listed["retired"]["reason"] == reason
    assert cli("list", registry.repository, "--retired").stdout.endswith("[bold]<b>$(id)</b>  [2J zweite Zeile: ü\n")


def test_a_publisher_that_read_the_catalog_before_a_retirement_does_not_bring_the_image_back(cli, registry):
    publish(registry, FLAWED)
    push(registry, OLDER)
    seen = read_catalog(registry)
    cli("retire", registry.repository, FLAWED.digest, "--reason", "CVE-1")
    add_to_catalog(registry, seen, [FLAWED, OLDER])
    assert [one.digest for one in read_catalog(registry).entries] == [OLDER.digest]
    move_tags(registry, [FLAWED, OLDER], print)
    assert as_released_clients_see_it(registry) == {OLDER.digest}
    assert tags_of(registry, FLAWED) == set()


def test_a_retirement_and_a_publish_at_the_same_moment_lose_neither(new_registry):
    repository = new_registry(delete=True).repository
    for attempt in range(4):
        registry = open_registry(f"{repository}-{attempt}")
        publish(registry, FLAWED)
        options = {"only_superseded": False, "dry_run": False}
        with ThreadPoolExecutor(2) as pool:
            retiring = pool.submit(retire_images, registry.repository, [FLAWED.digest], "CVE-1", print, **options)
            publishing = pool.submit(publish, open_registry(registry.repository), PATCHED)
        retiring.result()
        publishing.result()
        assert as_released_clients_see_it(registry) == {PATCHED.digest}
        assert {"latest", "tf2.19", PATCHED.id} <= tags_of(registry, PATCHED)
        assert tags_of(registry, FLAWED) == set()


def test_a_copy_with_another_compression_is_retired_too(cli, registry):
    publish(registry, FLAWED, replace(PATCHED, image_id=FLAWED.image_id))
    cli("retire", registry.repository, FLAWED.digest, "--reason", "CVE-1")
    assert as_released_clients_see_it(registry) == set()


@pytest.fixture
def after_a_patch(cli, registry):
    """A repository with a retired image, its SBOM, and an image that is waiting for its validation."""
    waiting = entry("2.20.0")
    for image in (OLDER, FLAWED, entry("2.18.1"), PATCHED):
        publish(registry, image)
    sbom = attach(registry, registry.manifest(FLAWED.digest), SBOM_TYPE, b"{}")
    cli("retire", registry.repository, FLAWED.digest, "--reason", "CVE-1")
    push(registry, waiting)
    return waiting, sbom


def test_prune_shows_first_and_then_deletes_only_what_nothing_needs(cli, registry, after_a_patch):
    waiting, sbom = after_a_patch
    before = read_catalog(registry)
    shown = cli("prune", registry.repository)
    assert f"Would delete {FLAWED.digest}" in shown.stdout
    assert registry.tags() == list(before.tags)

    for _ in range(2):
        assert cli("prune", registry.repository, "--yes").exit_code == 0
    after = read_catalog(registry)
    assert registry.digest_of(FLAWED.digest) is None
    assert registry.digest_of(sbom) is None
    assert after.entries == before.entries
    assert all(registry.whole_image(one.digest) for one in (*after.entries, waiting))
    assert after.retirement_of(FLAWED.digest)
    assert after.versions == before.versions[:3]


def test_prune_deletes_an_unpublished_image_once_it_has_waited_long_enough(cli, registry, after_a_patch):
    waiting, _ = after_a_patch
    put_document(registry, "prune-notes", json.dumps({waiting.digest: "2026-01-01T00:00:00+00:00"}).encode(), "notes")
    cli("prune", registry.repository, "--yes")
    assert registry.digest_of(waiting.digest) is None


def test_prune_spares_an_image_that_has_a_tag_of_the_users(cli, registry, after_a_patch):
    registry.put_manifest("production", registry.manifest(FLAWED.digest).content)
    assert "the tag production names it" in cli("prune", registry.repository, "--yes").stdout
    assert registry.whole_image(FLAWED.digest)


def test_prune_changes_nothing_while_the_catalog_is_damaged(cli, registry, after_a_patch):
    put_document(registry, f"catalog-99-{'0' * 16}", format_entries([]), "catalog.json")
    result = cli("prune", registry.repository, "--yes", "--keep-days", "0")
    assert result.exit_code == 3
    assert "is damaged" in result.stderr
    assert registry.whole_image(FLAWED.digest)


def test_a_registry_that_does_not_delete_is_named(cli, new_registry):
    registry = open_registry(new_registry().repository)
    publish(registry, FLAWED)
    cli("retire", registry.repository, FLAWED.digest, "--reason", "CVE-1")
    result = cli("prune", registry.repository, "--yes")
    assert result.exit_code == 3
    assert "does not delete on request" in result.stderr
