"""All that tfmatrix reads in uv's messages, since uv has no structured errors. Each is tested against the real uv."""

import re

NO_WHEEL = re.compile(r"([\w.-]+)==\S+\s+has\s+no\s+usable\s+wheels")
NOT_BUILT = re.compile(r"Failed to (?:download and )?build `([\w.-]+)==([\w.!+]+)`")
BAD_METADATA = re.compile(r"Metadata for `([\w.-]+)` \(v([\w.!+]+)\) could not be parsed")
BUILD_FAILED = re.compile(r"The build backend returned an error")
NO_SOLUTION = re.compile(r"No solution|Failed to build|is incompatible with")
UNREACHABLE = re.compile(r"error sending request|Failed to fetch")


def yanked_pins(said: str) -> set[str]:
    """Return the yanked releases that a package asks for by their version."""
    yanked = re.findall(r"([\w.-]+==[\w.!+]+) was yanked", said)
    return {pin for pin in yanked if re.search(rf"depends? on {re.escape(pin)}", said)}


def names_in_conflict(said: str) -> list[str]:
    """Return the packages that uv's explanation names, the last first."""
    names = re.findall(r"(?<![\w.-])([a-z0-9][a-z0-9-]*)(?:\[\S*]|\{.*?})?[<>=!~]", said.partition("hint:")[0])
    return list(dict.fromkeys(reversed(names)))


def is_required(name: str, said: str) -> bool:
    """Return whether the explanation of a conflict rests on this requirement of the user's."""
    return any(
        re.search(rf"(?<![\w.-]){name}(?![\w-])", text)
        for text in re.findall(r"you require (.*?)(?:, we can|\. |$)", said)
    )


def demand_for(name: str, said: str) -> str | None:
    """Find what another package requires of this one, from words such as "a==1.0 depends on b<2"."""
    found = re.search(rf"(?:all versions of )?\S+ depends? on {name}[<>=!~]\S*[\d*]", said.partition("hint:")[0])
    return found[0] if found else None
