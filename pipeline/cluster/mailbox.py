"""A socket through which a worker on this machine reaches the driver at once.

A message through Dask wakes three event loops, which takes a millisecond or two. One that is
posted here may be lost, so it must only be an early copy of something that Dask delivers too.
"""

from __future__ import annotations

import contextlib
import functools
import os
import secrets
import socket
import threading
import weakref
from typing import NamedTuple, Protocol

_TOKEN_BYTES = 16
_MOST_BYTES = 64 << 10


class Recipient(Protocol):
    def fill(self, message: bytes, /) -> None: ...


class Address(NamedTuple):
    """Where to post one task's message."""

    socket: bytes  # a random name in Linux's abstract namespace, which no other machine has
    token: bytes  # anyone on this machine can write to the socket, but only the task knows this


_recipients: weakref.WeakValueDictionary[bytes, Recipient] = weakref.WeakValueDictionary()


def address_for(recipient: Recipient) -> Address:
    """Returns a new address, whose messages go to the recipient for as long as that lives."""
    token = secrets.token_bytes(_TOKEN_BYTES)
    _recipients[token] = recipient
    return Address(_listening_socket(os.getpid()), token)


def post(address: Address, message: bytes) -> None:
    """Sends a message, unless it is long, or the socket is full or on another machine."""
    if len(message) <= _MOST_BYTES:
        with contextlib.suppress(OSError), _new_socket() as sender:
            sender.sendto(address.token + message, socket.MSG_DONTWAIT, address.socket)


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)


@functools.cache
def _listening_socket(process: int) -> bytes:
    """Returns the name of a process's socket. A fork needs its own, since it inherits no thread."""
    listener, name = _new_socket(), f"\0tailrace-{secrets.token_hex(_TOKEN_BYTES)}".encode()
    listener.bind(name)
    threading.Thread(target=_listen, args=[listener], name="tailrace-mailbox", daemon=True).start()
    return name


def _listen(listener: socket.socket) -> None:
    while True:
        _deliver(listener.recv(_TOKEN_BYTES + _MOST_BYTES))


def _deliver(data: bytes) -> None:
    if recipient := _recipients.get(data[:_TOKEN_BYTES]):
        recipient.fill(data[_TOKEN_BYTES:])
