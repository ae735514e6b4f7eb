"""Hold pins to what the project says of them: the index that each is from, and its hashes.

A project's index is never asked unless the user has set it. A repository could name any address.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

from packaging.utils import canonicalize_version

from tfmatrix._compat.packages import package_facts
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.pins import Pin
from tfmatrix._core.public_indexes import PYPI, without_login
from tfmatrix._lock.keys import Request
from tfmatrix._lock.lock_file import Lock

_MIRRORED = "TFMATRIX_MIRRORED_INDEXES"


def _same(url: str) -> str:
    return re.sub(r"^https?://|/\+?simple$", "", without_login(url))


def _shown(url: str) -> str:
    if urlsplit(url).hostname:
        return HostSettings(None, {"index": url}).redact(url)
    return repr(url[:80])


def _as_the_host_has_it(url: str, host: HostSettings) -> str:
    main = host.build_args.get("PIP_INDEX_URL", PYPI)
    if _same(url) in map(_same, os.environ.get(_MIRRORED, "").split()):
        return main
    pattern = ".*".join(map(re.escape, re.split(r"\$\{?\w+}?", _same(url))))  # a token is often left to a variable
    is_plain = urlsplit(url).hostname and "$" not in urlsplit(url).netloc
    if is_plain and (found := [one for one in (*host.extra_indexes, main) if re.fullmatch(pattern, _same(one))]):
        return found[0]
    raise StepError(
        f"The project takes packages from the index {_shown(url)}, and on another index those names may be a"
        " stranger's. Set PIP_EXTRA_INDEX_URL to its address, with your login. If your main index has the same"
        f" packages, set {_MIRRORED} to that address instead."
    )


def refuse_unknown_places(request: Request, host: HostSettings) -> None:
    origins = request.origins
    left_out = request.resolve_options.excluded
    for name, place in (one for one in origins.elsewhere if one[0] not in left_out):
        raise StepError(
            f"The project takes {name} from {place}, which cannot be locked. Put it on an index, in git or in a folder"
            " of the project, or name it under `skip`."
        )
    for url in (*origins.indexes, *(url for name, url in origins.only_from if name not in left_out)):
        _as_the_host_has_it(url, host)


def _may_move(request: Request) -> bool:
    """Return whether the project's pins may change. With another TensorFlow than the project's, some cannot stay."""
    return request.resolve_options.moved and request.resolve_options.best_effort


def _hashes_on(index: str, name: str, host: HostSettings) -> set[str]:
    from tfmatrix._lock.index import connect, package_files  # a plan does not wait for this

    alone = replace(host, build_args={**host.build_args, "PIP_INDEX_URL": index, "PIP_EXTRA_INDEX_URL": ""})
    with connect(host) as session:
        return {file.sha256 for file in package_files(session, alone, name)}


def _refuse_namesake(pin: Pin, given: set[str], host: HostSettings) -> None:
    for index in (host.build_args.get("PIP_INDEX_URL", PYPI), *host.extra_indexes):
        there = _hashes_on(index, pin.name, host)
        if there & given and there & {*pin.sha256}:
            return
    raise StepError(
        f"This cell needs {pin.name} {pin.version}, in a file that the project has no hash for. Its index has"
        " none of the project's hashed files, so it may be a stranger's package. Set the project's own index in"
        " PIP_EXTRA_INDEX_URL, or name the package under `skip`."
    )


def away_from_hashes(request: Request, pins: Iterable[Pin], host: HostSettings) -> list[str]:
    """Name the packages whose files the project has no hash for.

    Their index must also have the file that it has hashed.
    """
    names = []
    for pin in (pin for pin in pins if pin.name not in package_facts()["tensorflow"]):
        given = {one for name, _, one in request.origins.hashes if name == pin.name}
        if given and given.isdisjoint(pin.sha256):
            _refuse_namesake(pin, given, host)
            names.append(pin.name)
    return names


def _with_given_hashes(request: Request, pin: Pin) -> Pin:
    given = [(version, one) for name, version, one in request.origins.hashes if name == pin.name]
    allowed = {one for version, one in given if canonicalize_version(version) == canonicalize_version(pin.version)}
    if not given or (not allowed and pin.name in package_facts()["tensorflow"]):  # the matrix chooses TensorFlow
        return pin
    if _may_move(request) and allowed.isdisjoint(pin.sha256) and pin.name not in package_facts()["tensorflow"]:
        return pin
    common = tuple(one for one in pin.sha256 if one in allowed)
    if not common:
        if allowed:
            fault = f"none of them is of a file of {pin.version} that suits this image"
        else:
            fault = f"this cell needs {pin.version}"
        raise StepError(
            f"The project gives hashes for {pin.name} {given[0][0]}, and {fault}. Choose the `python` and `tensorflow`"
            " that they were made for, or mend the hashes."
        )
    return replace(pin, sha256=common)


def _required_indexes(request: Request, beneath: Iterable[Pin], needed_by: Mapping[str, list[str]]) -> dict[str, str]:
    """Return the index that each package must come from.

    TensorFlow's own dependencies are public, so they may come from the main index unless the project names them.
    """
    required = dict(request.origins.with_dependencies)
    public = {pin.name for pin in beneath}
    while found := {
        name: required[parent]
        for name, parents in needed_by.items()
        for parent in parents
        if parent in required and name not in required and name not in public
    }:
        required |= found
    return {name: url for name, url in required.items() if name not in public} | dict(request.origins.only_from)


def held_to_origins(
    request: Request,
    pins: Sequence[Pin],
    beneath: Iterable[Pin],
    needed_by: Mapping[str, list[str]],
    host: HostSettings,
) -> tuple[Pin, ...]:
    """Return the pins, with only those files that the project allows. Raise StepError if one has none."""
    required = _required_indexes(request, beneath, needed_by)
    held = []
    for pin in (_with_given_hashes(request, pin) for pin in pins):
        url = required.get(pin.name)
        if url and pin.name not in package_facts()["tensorflow"]:
            there = _hashes_on(_as_the_host_has_it(url, host), pin.name, host)
            common = tuple(one for one in pin.sha256 if one in there)
            if not common:
                raise StepError(
                    f"The project takes {pin.name} from {_shown(url)}, which does not have the {pin.version} that"
                    " another index has. Check your login for it, and its place in PIP_EXTRA_INDEX_URL."
                )
            pin = replace(pin, sha256=common)
        held.append(pin)
    return tuple(held)


def keeps_to_origins(request: Request, lock: Lock, host: HostSettings) -> bool:
    """Return whether locked pins come from the project's indexes.

    If an index cannot be asked, their hashes still hold.
    """
    if not request.origins:
        return True
    pins = lock.packages[request.key]
    if request.over:
        beneath = lock.packages.get(request.over.key, ())
    else:
        beneath = ()
    try:
        refuse_unknown_places(request, host)
        with suppress(HostError):
            return held_to_origins(request, pins, beneath, {}, host) == pins
    except StepError:
        return False
    return True
