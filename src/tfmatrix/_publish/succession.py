"""Which image of a cell takes the place of which. Pure.

A cell's new image supersedes its old one once it has passed on any GPU.
"""

from collections.abc import Iterable, Iterator

from tfmatrix._publish.entries import Entry


class Succession:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self._passed: dict[str, list[Entry]] = {}
        for entry in sorted(entries, key=lambda entry: entry.age_order, reverse=True):
            if entry.has_passed_on_a_gpu:
                self._passed.setdefault(entry.id, []).append(entry)

    def successors(self, entry: Entry) -> Iterator[Entry]:
        """Yield the images that supersede this one, newest first."""
        for other in self._passed.get(entry.id, ()):
            if other.age_order <= entry.age_order:
                return
            if other.image_id != entry.image_id:  # A copy with another compression is the same image.
                yield other

    def newest_successor(self, entry: Entry) -> Entry | None:
        return next(self.successors(entry), None)
