"""Putting a run's staged parts in place of an output's old ones, in steps that can be repeated.

Once every new part is stored, the saved plan gets a `swap`, which has all that is needed to finish:
what to remove, what to move, and the report. From then on the run counts as done. The old report is
removed first and the new one is written last. All old parts go before any new one comes, so no
reader sees both at once.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tailrace.pipeline.outputs.folder import DRAFT, PART, REPORT_NAME, report_bytes
from tailrace.pipeline.outputs.journal import STAGED, Journal
from tailrace.pipeline.outputs.place import folders_of
from tailrace.pipeline.outputs.sinks import Part


def decided(
    journal: Journal,
    plan: Mapping[str, Any],
    parts: Iterable[Part],
    report: Mapping[str, Any],
    keeps: Sequence[str] | None,
) -> dict[str, Any]:
    """Returns the plan with its swap, unsaved, after checking all that could stop one halfway.

    With `keeps`, the journal and those of its files stay, for trying skipped partitions again.
    """
    place = journal.place
    ordered = sorted(parts, key=lambda part: part.name)  # they come as their writes happened to end
    moves = [(part.draft, part.name, part.nbytes) for part in ordered if part.draft]
    swap = {"moves": moves, "is_cleared": False, "report": report, "keeps": keeps}
    if lost := lost_part(journal, {**plan, "swap": swap}):
        raise OSError(f"what a worker wrote for {lost} is not there; all must share this storage")
    place.flush(draft for draft, _, _ in moves)
    place.make_room([name for _, name, _ in moves])
    place.confirm_claim()
    return {**plan, "swap": swap}


def lost_part(journal: Journal, plan: Mapping[str, Any]) -> str | None:
    """Returns the name of a new part that is neither staged nor in its place, if there is one."""
    swap = plan["swap"]
    moves, is_cleared = swap["moves"], swap["is_cleared"]
    is_ours = all(STAGED.fullmatch(draft) and PART.fullmatch(name) for draft, name, _ in moves)
    if not is_ours or not all(PART.fullmatch(n) or DRAFT.fullmatch(n) for n in plan["replaces"]):
        raise journal.refusal("it is damaged")
    staged = journal.place.sizes(draft for draft, _, _ in moves)
    # Until the old parts have gone, a file under a new one's name is an old one.
    placed = journal.place.sizes(name for _, name, _ in moves) if is_cleared else {}
    lost = (name for draft, name, size in moves if staged.get(draft, placed.get(name)) != size)
    return next(lost, None)


def finish(journal: Journal, plan: Mapping[str, Any]) -> None:
    """Carries out a saved swap, from wherever an earlier attempt was stopped."""
    place, swap, old = journal.place, plan["swap"], plan["replaces"]
    if not swap["is_cleared"]:
        for names in ([REPORT_NAME], old):
            place.remove(names)
            place.flush(names)
        journal.save({**plan, "swap": {**swap, "is_cleared": True}})
    targets = {draft: name for draft, name, _ in swap["moves"]}
    moves = {draft: targets[draft] for draft in place.sizes(targets)}
    place.make_room(moves.values())
    place.move(moves)
    place.remove_folders(folders_of(old))
    place.flush([*old, *targets.values()])
    place.put(REPORT_NAME, report_bytes(swap["report"]))
    if swap["keeps"] is not None:
        rest = {key: value for key, value in plan.items() if key != "swap"}
        journal.save(rest | {"replaces": [], "is_published": True})
    journal.clear(swap["keeps"])
