"""Disks unlike the one that the tests run on."""

import errno
import fcntl
import os
import socket

from elmo_fast import locks


def remove_flock(monkeypatch, code=errno.ENOSYS, lease_seconds=120):
    """As on Lustre mounted without it (ENOSYS), or on NFS with no lock daemon (ENOLCK).

    A lease is then touched often and lasts long. So a live holder is soon seen to be alive, and no
    stall of a busy machine makes it seem dead.
    """

    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", lease_seconds)
    monkeypatch.setattr(locks, "_TOUCHES_PER_LEASE", lease_seconds / 0.1)


def move_to_another_host(lease):
    """As if the lease had been taken on a host whose processes cannot be seen from here."""
    text = lease.read_text()
    assert socket.gethostname() in text
    lease.write_text(text.replace(socket.gethostname(), "another-host"))
