"""The versions of TensorFlow, Python, CUDA, cuDNN and drivers, and compute capabilities."""

from functools import cache

from tfmatrix.probe._numbers import version_numbers

numbers = cache(version_numbers)


class Version(str):
    """A version as text that is ordered by its numbers, so 2.9 comes before 2.10.

    In JSON and templates it is plain text.
    """

    @property
    def major(self) -> int:
        return numbers(self)[0]

    @property
    def major_minor(self) -> "Version":
        """Return the minor release: 2.19 for 2.19.1."""
        return Version(".".join(self.split(".")[:2]))

    def __lt__(self, other: str) -> bool:
        return numbers(self) < numbers(other)

    def __le__(self, other: str) -> bool:
        return numbers(self) <= numbers(other)

    def __gt__(self, other: str) -> bool:
        return numbers(self) > numbers(other)

    def __ge__(self, other: str) -> bool:
        return numbers(self) >= numbers(other)


def versions_in(text: str) -> tuple[Version, ...]:
    """Read the versions in a list with commas."""
    return tuple(map(Version, filter(None, text.split(","))))


DEBIAN_GLIBC, USUAL_GLIBC, OLDEST_GLIBC = map(Version, ("2.36", "2.28", "2.17"))
"""The glibc of the build stages, the one that packages are usually locked for, and the one for older bases."""
