"""Releases that are newer than the tables. Their wheels are read once, and the lock file keeps what they say."""

from collections.abc import Sequence

from tfmatrix._core.errors import InputError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.progress import Note
from tfmatrix._core.versions import Version
from tfmatrix._lock.index import connect, tensorflow_wheels
from tfmatrix._lock.wheel_facts import read_release


def read_new_releases(versions: Sequence[str], host: HostSettings, note: Note) -> dict[str, dict[str, str]]:
    releases = {}
    with connect(host) as session:
        listed = tensorflow_wheels(session, host)
        for version in map(Version, versions):
            if version not in listed:
                raise InputError(f"The index has no TensorFlow {version}; its newest are {', '.join([*listed][-2:])}.")
            note(f"Reading the wheel of TensorFlow {version}, which is newer than tfmatrix's tables.")
            releases[str(version)] = read_release(session, version, listed[version])
    return releases
