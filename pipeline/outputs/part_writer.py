"""What a worker does with a table of an output: it encodes it, and writes drafts of its parts."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass

from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.formats.format import downloaded
from tailrace.pipeline.job.usage import Tally
from tailrace.pipeline.outputs import background
from tailrace.pipeline.outputs.folder import OutputFolder
from tailrace.pipeline.outputs.sinks import Outcome, Part
from tailrace.pipeline.plan.faults import is_out_of_memory
from tailrace.pipeline.plan.flow import StageOutput


@dataclass(frozen=True)
class PartWriter:
    """Writes a worker's tables as drafts. It is sent with every task, so it must stay small."""

    output: OutputFolder
    drafts: str  # the drafts' folder, within the output
    backend: str

    def write(self, output: StageOutput) -> Future[Outcome]:
        """Starts to write a part for each piece that has rows, or for each key's value in it."""
        pieces, writes, number = list[Outcome](), list[Future[Outcome]](), 0
        try:
            for piece in output.pieces():
                pieces.append(Outcome.of(piece))
                if len(piece.table):
                    self._start_all(piece.table, number, writes)
                    number += 1
                del piece
            if not number:
                self._start_all(output.table, 0, writes)
            whole = Outcome.of_pieces(pieces)
        except Exception:
            wait(writes)  # no write may outlast its task
            raise
        return _together(writes, whole)

    def _start_all(self, piece: Table, number: int, writes: list[Future[Outcome]]) -> None:
        for folder, table in self._by_folder(piece):
            writes.append(self._start(folder, table, number))
            del table  # or it would take memory while the next is gathered

    def _by_folder(self, table: Table) -> Iterator[tuple[str, Table]]:
        if not (keys := self.output.keys):
            yield "", table
            return
        done = set[str]()
        try:
            for found in keys.split(table):
                done.add(found[0])
                yield found
                del found
            return
        except Exception as error:
            if not (table.device and is_out_of_memory(error)):
                raise
        # The host splits what is left, and the encoder reports those parts as fallbacks.
        on_host = Table.from_arrow(None, downloaded(table))
        yield from (found for found in keys.split(on_host) if found[0] not in done)

    def _start(self, folder: str, table: Table, number: int) -> Future[Outcome]:
        encoded = self.output.format.encode(table, self.backend)
        drafts = self.output.place.drafts(self.drafts)
        tally = Tally(ReadReport(fallbacks=list(encoded.fallbacks)))
        outcome = Outcome(len(table), table.schema, tally, escaped_cells=encoded.escaped_cells)

        def write() -> Outcome:
            with drafts.new() as draft:
                encoded.write(draft)
                part = Part(f"{self.drafts}/{draft.name}", folder, drafts.keep(draft), piece=number)
            return outcome._replace(parts=[part])

        return background.start(write, encoded.nbytes)


def _together(writes: Sequence[Future[Outcome]], whole: Outcome) -> Future[Outcome]:
    """Returns a future that ends once all the writes have, with the first one's error if any."""
    together: Future[Outcome] = Future()
    ended = itertools.count()

    def on_end(_: object) -> None:
        if next(ended) < len(writes):
            return
        if errors := [error for write in writes if (error := write.exception())]:
            together.set_exception(errors[0])
        else:
            together.set_result(_total(whole, [write.result() for write in writes]))

    for write in writes:
        write.add_done_callback(on_end)
    on_end(None)  # one call more than there are writes, so that it also ends if there is none
    return together


def _total(whole: Outcome, pieces: Sequence[Outcome]) -> Outcome:
    parts = sorted((part for piece in pieces for part in piece.parts), key=lambda p: p.folder)
    seconds = Counter[str]()
    for piece in pieces:
        seconds.update(piece.stage_seconds)
    return whole._replace(
        tally=Tally.total([whole.tally, *(piece.tally for piece in pieces)]),
        escaped_cells=sum(piece.escaped_cells for piece in pieces),
        file_bytes=sum(part.nbytes for part in parts),
        parts=parts,
        stage_seconds=dict(seconds),
    )
