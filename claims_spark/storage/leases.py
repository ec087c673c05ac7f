"""Read leases, which keep a superseded table on disk while a lazy DataFrame may still read it.

On a POSIX file system a lease is a shared `flock` on the table's directory, which ends with its process. Other storage
has no locks, so there a lease is a marker file beside the directory, which expires.
"""

import contextlib
import os
import time

from claims_spark.storage.path import StoragePath

_MARKER_LIFETIME_SECONDS = 7 * 86_400
#: The locked file descriptor of each directory that this process has leased.
_descriptors: dict[str, int] = {}


def get_marker(directory: StoragePath) -> StoragePath:
    return directory.parent / f"_{directory.name}.lease"


def acquire_lease(directory: StoragePath) -> None:
    """Lease the table at `directory`. Read-only storage, and a mount without locks, give no lease."""
    with contextlib.suppress(OSError):
        if not directory.is_posix:
            get_marker(directory).write_bytes(b"")
        elif directory.uri not in _descriptors:
            import fcntl

            _descriptors[directory.uri] = os.open(directory, os.O_RDONLY)
            fcntl.flock(_descriptors[directory.uri], fcntl.LOCK_SH)


def is_leased(directory: StoragePath) -> bool:
    """Return True if any process holds a lease on the table at `directory`."""
    if not directory.is_posix:
        marker = get_marker(directory).get_info()
        return marker is not None and time.time() - marker.modified_ns / 1e9 < _MARKER_LIFETIME_SECONDS
    if directory.uri in _descriptors:
        return True
    import fcntl

    try:
        with contextlib.ExitStack() as stack:
            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def delete_unleased(stage_directory: StoragePath) -> None:
    """Delete `stage_directory`, except for the tables in it that are leased."""
    entries = stage_directory.list_entries()
    leased = [entry for entry, info in entries.items() if info.is_directory and is_leased(entry)]
    if not leased:
        stage_directory.delete()
        return
    for entry in entries.keys() - {*leased, *map(get_marker, leased)}:
        entry.delete()
