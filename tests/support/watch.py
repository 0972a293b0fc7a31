"""A map step for the local executor. It notes each partition's first `n`, and can be made to fail.

A job names it, because a function that is given by value is copied along with its state.
"""

STEP = f"{__name__}:watched"
firsts, failing, actions = [], set(), []


def watched(table):
    firsts.append(table["n"].to_arrow()[0].as_py())
    while actions:
        actions.pop()()
    if firsts[-1] in failing:
        raise RuntimeError("a bad value")
    return table


def seen():
    """Since the last call."""
    found, firsts[:] = sorted(firsts), []
    return found


def reset():
    for state in (firsts, failing, actions):
        state.clear()
