"""Everything happens at the call, so streams and events have nothing to wait for."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime.streams import Event, Graph, Stream

if TYPE_CHECKING:
    from tailrace.kernels.runtime.emulator.device import EmulatedDevice


class PastEvent(Event):
    def __init__(self, timing: bool) -> None:
        self.is_timed, self._made_at = timing, time.perf_counter()

    def synchronize(self) -> None:
        pass

    def is_done(self) -> bool:
        return True

    def _seconds_since(self, start: PastEvent) -> float:
        return self._made_at - start._made_at


class ImmediateStream(Stream):
    device: EmulatedDevice

    def run(self, action: Callable[[], object]) -> None:
        if isinstance(self.graph, RecordedGraph):
            self.graph.actions.append(action)
        else:
            action()

    def hold(self, things: object) -> None:
        if self.graph:
            super().hold(things)

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        state = self.device.thread_streams
        before, state.current = vars(state).get("current"), self
        try:
            yield
        finally:
            state.current = before

    def _record(self, timing: bool, sleeps: bool) -> Event:
        return PastEvent(timing)

    def _wait(self, event: Any) -> None:
        if not isinstance(event, PastEvent):
            raise UsageError("an emulated stream cannot wait for a GPU's stream or event")

    def _synchronize(self) -> None:
        pass


class RecordedGraph(Graph):
    def __init__(self, device: EmulatedDevice) -> None:
        super().__init__(device)
        self.actions: list[Callable[[], object]] = []

    def capturing(self, stream: Any) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def _replay(self, stream: Any) -> None:
        for action in self.actions:
            action()
