"""Attach a file to an image in a registry, where oras, cosign and scanners look for it."""

import json

from tfmatrix._oci.image_config import blob_of
from tfmatrix._oci.manifests import DIGEST, OCI_INDEX, OCI_MANIFEST, DamagedError, Manifest
from tfmatrix._oci.registry import Registry

SBOM_TYPE = "application/vnd.cyclonedx+json"


def attach(registry: Registry, image: Manifest, media_type: str, content: bytes) -> str:
    """Attach a file to an image, and return its manifest's digest.

    A registry with no referrers API gets the list under the tag that OCI names.
    """
    subject = blob_of(json.loads(image.content)["mediaType"], image.content)
    # Not the usual empty blob: `distribution` loses one for a moment while another publisher uploads it again.
    config = registry.put_blob(json.dumps({"about": image.digest}).encode())
    parts = {
        "config": {"mediaType": media_type, **config},
        "layers": [{"mediaType": media_type, **registry.put_blob(content)}],
    }
    about = {"schemaVersion": 2, "mediaType": OCI_MANIFEST, "artifactType": media_type, "subject": subject.descriptor}
    manifest = json.dumps({**about, **parts}).encode()
    entry = {**blob_of(OCI_MANIFEST, manifest).descriptor, "artifactType": media_type}
    if not registry.put_manifest(str(entry["digest"]), manifest):
        tag = image.digest.replace(":", "-")
        listed = []
        index = registry.manifest(tag)
        if index:
            listed = json.loads(index.content).get("manifests", [])
        manifests = [*(other for other in listed if other.get("artifactType") != media_type), entry]
        registry.put_manifest(
            tag, json.dumps({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": manifests}).encode()
        )
    return str(entry["digest"])


def referrers(registry: Registry, digest: str) -> dict[str, str]:
    """Return the media type of each file that is attached to an image, by the digest of the file's manifest."""
    content = registry.referrers_index(digest)
    if content is None:
        index = registry.manifest(digest.replace(":", "-"))
        if not index:
            return {}
        content = index.content
    try:
        listed = json.loads(content)["manifests"] or ()
        return {one["digest"]: str(one.get("artifactType")) for one in listed if DIGEST.fullmatch(one["digest"])}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DamagedError("its list of attached files cannot be read") from None
