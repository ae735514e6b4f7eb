"""`tfmatrix pull`: choose an image from a repository's catalog, and fetch it."""

from collections.abc import Mapping, Sequence

from packaging.specifiers import InvalidSpecifier

from tfmatrix._core.cells import NAMES
from tfmatrix._core.errors import HostError, InputError, StepError
from tfmatrix._core.machines import Machine
from tfmatrix._core.progress import Note
from tfmatrix._engine import transfer
from tfmatrix._engine.client import Engine, engine_errors, label
from tfmatrix._engine.credentials import open_registry
from tfmatrix._plan.axes import covers
from tfmatrix._publish.catalog import catalog_to_read
from tfmatrix._publish.entries import Entry
from tfmatrix._publish.pick import Choice, pick
from tfmatrix._render.stages import CELL_LABEL


def _wanted_entries(entries: Sequence[Entry], wanted: Mapping[str, str], flavour: str) -> list[Entry]:
    """Return the images of a flavour, and of the versions that `wanted` gives for some axes."""
    there = sorted({entry.cell.flavour for entry in entries})
    if flavour not in there:
        raise StepError(f"No image is of the flavour {flavour}; --flavour can take {' or '.join(there)}.")
    entries = [entry for entry in entries if entry.cell.flavour == flavour]
    entries = [entry for entry in entries if "tensorflow" in wanted or not entry.cell.bridge]
    if not entries:
        raise StepError("Every matching image is bridged. Name its TensorFlow with --tensorflow to pull one.")
    for axis, text in wanted.items():
        versions = sorted({getattr(entry.cell, axis) for entry in entries})
        try:
            if text.lower() == "latest":
                taken = versions[-1:]
            else:
                taken = [v for v in versions if covers(text, v)]
        except InvalidSpecifier:
            raise InputError(f'--{axis} takes a version, a range such as ">=2.16", or latest.') from None
        if not taken:
            raise StepError(f"No published image has {NAMES[axis]} {text}. Available: {', '.join(versions)}.")
        entries = [entry for entry in entries if getattr(entry.cell, axis) in taken]
    return entries


def choose_image(repository: str, machine: Machine, wanted: Mapping[str, str], flavour: str, note: Note) -> Choice:
    """Choose the best image that the registry still has."""
    registry = open_registry(repository)
    entries = list(catalog_to_read(registry, note).entries)
    while entries:
        choice = pick(_wanted_entries(entries, wanted, flavour), machine)
        if registry.whole_image(choice.entry.digest):
            return choice
        note(f"warning: {choice.entry.id}, {choice.entry.digest[:19]}, is gone from the registry, and is passed over.")
        entries.remove(choice.entry)
    raise StepError(f"Every image of {repository} is retired or gone. `tfmatrix list --retired` gives the reasons.")


def pull_image(reference: str, entry: Entry, timeout: float) -> None:
    with engine_errors():
        try:
            image = transfer.pull(Engine("pull"), reference, timeout)
        except StepError as error:
            raise HostError(str(error)) from error
    if label(image, CELL_LABEL) != entry.id:
        raise StepError(f"The catalog says that {reference} is {entry.id}, but its label differs. Do not use it.")
