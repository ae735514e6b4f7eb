"""Where a project says that its packages come from."""

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Origins:
    """The indexes and hashes that a project names.

    No address here has a login. PyPI and its well-known mirrors are left out.
    """

    indexes: tuple[str, ...] = ()
    """Any package may be from one of these."""
    only_from: tuple[tuple[str, str], ...] = ()
    """A package, and the index that it must come from."""
    with_dependencies: tuple[tuple[str, str], ...] = ()
    """The same pairs, where the index replaces PyPI. The package's own dependencies must come from it too."""
    hashes: tuple[tuple[str, str, str], ...] = ()
    """A package, a version, and the SHA-256 of one of its files."""
    elsewhere: tuple[tuple[str, str], ...] = ()
    """A package, and in words the place that it is from, which cannot be locked."""

    def __add__(self, other: "Origins") -> "Origins":
        return Origins(*(tuple(sorted({*getattr(self, one.name), *getattr(other, one.name)})) for one in fields(self)))

    def __bool__(self) -> bool:
        return self != Origins()
