"""Base images, by name."""

import re

DEFAULT_BASE = "debian:12-slim"


def is_plain_debian(base: str) -> bool:
    """Return whether this is the official Debian 12, from any registry.

    The installers run on it, and its packages are known.
    """
    return bool(re.fullmatch(r"(.*/)?debian:(12(\.\d+)?|bookworm(-\d+)?)(-slim)?(@.*)?", base))


def is_official_debian(base: str) -> bool:
    """Return whether the name is Docker's own Debian, or a well-known mirror of it. Anyone can call an image debian."""
    places = r"(docker\.io/|mirror\.gcr\.io/)?(library/)?|public\.ecr\.aws/docker/library/"
    return is_plain_debian(base) and bool(re.match(rf"({places})debian:", base))


def installer_base(base: str) -> str:
    """Return the image that the installers run on, when the images are built on `base`."""
    if is_plain_debian(base):
        return base
    return DEFAULT_BASE


def by_digest(name: str, digest: str) -> str:
    """Return a reference to exactly one image, if the digest is known."""
    if digest and "@" not in name:
        return f"{name}@{digest}"
    return name
