"""Base images, by name."""

import re

DEFAULT_BASE = "debian:12-slim"


def is_plain_debian(base: str) -> bool:
    """The official Debian 12, from any registry: the installers can run on it, and what it holds is known."""
    return bool(re.fullmatch(r"(.*/)?debian:(12(\.\d+)?|bookworm(-\d+)?)(-slim)?(@.*)?", base))


def is_official_debian(base: str) -> bool:
    """Anyone can call an image debian. These names are Docker's own, and its well-known mirrors'."""
    places = r"(docker\.io/|mirror\.gcr\.io/)?(library/)?|public\.ecr\.aws/docker/library/"
    return is_plain_debian(base) and bool(re.match(rf"({places})debian:", base))


def installer_base(base: str) -> str:
    """The image that the installers run on, when the images are built on `base`."""
    return base if is_plain_debian(base) else DEFAULT_BASE


def by_digest(name: str, digest: str) -> str:
    """A reference to exactly one image, if the digest is known."""
    return f"{name}@{digest}" if digest and "@" not in name else name
