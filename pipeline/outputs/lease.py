"""What keeps two runs out of one output in a store that has no locks.

A run stores a *claim*, and then lists the claims. It may write only if its own is the only one. Of
two runs that start together at least one sees the other, since a listing shows all earlier writes.

A living run renews its claim every few seconds, under a new name. A claim that stays as it is for a
whole lease is that of a dead run, and the next run removes it and lists again. A run that was only
held up finds at its renewal that its last claim is gone, and stops. It stores the new claim before
it looks, so either it misses the old one, or its rival sees the new one.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import threading
import time
import uuid
from pathlib import Path
from typing import Protocol, Self

from tailrace.kernels.errors import UsageError, WriteError
from tailrace.pipeline.job.verbosity import announce

LEASE_SECONDS = 60.0
RENEWAL_SECONDS = 5.0


class Claims(Protocol):
    """The folder that holds an output's claims. Its `str` names the output."""

    def claims(self) -> list[str]: ...

    def add_claim(self, claim: str) -> None: ...

    def remove_claim(self, claim: str) -> None: ...

    def claim_time(self, claim: str) -> float | None:
        """Returns when the claim was stored, in seconds by the store's clock, if that is known."""


class Lease:
    """One run's claim, which a thread renews for as long as the `with` block lasts."""

    def __init__(self, store: Claims) -> None:
        self._store = store
        self._owner = f"{_machine()}-{os.getpid()}-{uuid.uuid4().hex}"
        self._numbers = itertools.count()
        self._claims: list[str] = []  # our claims that may be in the store; the first surely was
        self._renewed_at, self._is_lost = 0.0, False
        self._renewing, self._ended = threading.RLock(), threading.Event()
        self._thread = threading.Thread(target=self._keep, name="tailrace-lease", daemon=True)

    def __enter__(self) -> Self:
        try:
            self._renewed_at = _now()
            self._add_claim()
            self._thread.start()
            self._outlast_others()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        with self._renewing, contextlib.suppress(WriteError):
            for claim in self._claims:
                self._store.remove_claim(claim)

    def require_held(self) -> None:
        """Renews the claim if need be, so that no other run can take over for half a lease."""
        if self._is_lost or _now() - self._renewed_at > LEASE_SECONDS / 2:
            self.renew()

    def renew(self) -> None:
        with self._renewing:
            if not self._is_lost and not self._ended.is_set():
                started = _now()
                self._add_claim()
                self._is_lost = self._claims[0] not in self._store.claims()
            if self._is_lost or self._ended.is_set():
                raise WriteError(f"{self._store}: another run has taken it over, so this one stops")
            *older, newest = self._claims
            self._claims, self._renewed_at = [newest, *older], started
            for claim in older:
                self._store.remove_claim(claim)
            self._claims = [newest]

    def _add_claim(self) -> None:
        self._claims.append(f"{self._owner}-{next(self._numbers)}")
        self._store.add_claim(self._claims[-1])

    def _keep(self) -> None:
        while not (self._ended.wait(RENEWAL_SECONDS) or self._is_lost):
            with contextlib.suppress(WriteError):  # the run hears of it before its next change
                self.renew()

    def _outlast_others(self) -> None:
        if not (first := self._others()):
            return
        with self._renewing:
            now = self._store.claim_time(self._claims[0])
        times = {claim: self._store.claim_time(claim) for claim in first}
        started, others, is_announced = _now(), first, False
        ages = {claim: now - then if now and then else 0 for claim, then in times.items()}
        while others:
            if others - first:
                raise UsageError(f"output.path: another run is writing to {self._store}")
            waited = _now() - started
            dead = [c for c in others if ages[c] + waited > LEASE_SECONDS or _has_ended_here(c)]
            for claim in dead:
                self._store.remove_claim(claim)
            if not dead:
                if not is_announced:
                    wait = f"waiting up to {LEASE_SECONDS:.0f} s to see whether it is alive"
                    announce(f"Another run has claimed {self._store}; {wait}")
                is_announced = True
                time.sleep(RENEWAL_SECONDS / 5)
            others = self._others()

    def _others(self) -> set[str]:
        return {claim for claim in self._store.claims() if not claim.startswith(self._owner)}


def _now() -> float:
    """Reads a clock which, unlike the monotonic one, runs on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _machine() -> str:
    """Returns a name that is the same for processes which can see each other's process ids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        marks = f"{os.uname().nodename} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return uuid.uuid4().hex
    return hashlib.sha256(marks.encode()).hexdigest()[:32]


def _has_ended_here(claim: str) -> bool:
    machine, _, rest = claim.partition("-")
    process = rest.partition("-")[0]
    if machine != _machine() or not process.isdecimal():
        return False
    try:
        os.kill(int(process), 0)  # signal 0 only asks whether it exists
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
