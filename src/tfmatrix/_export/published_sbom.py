"""`tfmatrix export sbom` for a published image. It needs no matrix file and no engine."""

from tfmatrix._core.errors import HostError, StepError
from tfmatrix._oci.manifests import DamagedError
from tfmatrix._publish.references import find_image
from tfmatrix._publish.search import published_sbom


def export_published_sbom(reference: str) -> bytes:
    registry, digest = find_image(reference)
    try:
        sbom = published_sbom(registry, digest)
    except DamagedError as error:
        raise HostError(f"The SBOM of {reference} is damaged: {error}.") from None
    if sbom is None:
        raise StepError(f"{reference} was published with no SBOM. A scanner such as syft can make one from the image.")
    return sbom
