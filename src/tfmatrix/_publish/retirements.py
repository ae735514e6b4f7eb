"""The record of a retired image: its last entry, the date and the reason, under a tag of its own."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tfmatrix._core.results import now
from tfmatrix._oci.manifests import DamagedError
from tfmatrix._oci.registry import REQUESTS_AT_ONCE, Registry
from tfmatrix._publish.catalog import format_entries, read_entries, retirement_tag
from tfmatrix._publish.documents import put_document
from tfmatrix._publish.entries import Entry

MAX_REASON = 1000


@dataclass(frozen=True)
class Retirement:
    entry: Entry
    date: str
    reason: str

    @property
    def in_words(self) -> str:
        """Return one line that is safe to print. Whoever can push to the repository wrote the reason."""
        reason = "".join(character if character.isprintable() else " " for character in self.reason)
        return f"retired on {self.date[:10]}: {reason}"


def write_retirement(registry: Registry, entry: Entry, reason: str) -> None:
    content = format_entries([entry], retired={"date": now(), "reason": reason})
    put_document(registry, retirement_tag(entry), content, "retired.json")


def read_retirements(registry: Registry, tags: Iterable[str]) -> list[Retirement]:
    """Read the records that are intact. An image whose record is damaged is still retired, by its tag."""

    def read(tag: str) -> Retirement | None:
        try:
            entries, data = read_entries(registry, tag)
            return Retirement(entries[0], data["retired"]["date"], data["retired"]["reason"])
        except (DamagedError, IndexError, KeyError):
            return None

    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(filter(None, pool.map(read, sorted(tags))))
