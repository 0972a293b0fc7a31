"""A fitted model for people: its summary and its plot."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tailrace.kernels.errors import UsageError
from tailrace.kernels.fit.fitted import Fitted
from tailrace.kernels.fit.limits import INTERVAL_WIDTH
from tailrace.kernels.fit.parameters import Parameters
from tailrace.pipeline.job.printable import aligned, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS_ACROSS = 3


def summary(model: Fitted) -> str:
    parameters = Parameters(model.structure)
    estimates, errors, _ = parameters.in_users_units(model)
    rows = [("block", "term", "estimate", "std_error", "z", "p")]
    for group in (group for group in parameters.groups if not group.basis):
        for k, label in enumerate(group.labels, group.places.start):
            z = estimates[k] / (error := errors[k])
            p = math.erfc(abs(z) / math.sqrt(2))
            numbers = f"{estimates[k]:#.5g}", f"{error:#.3g}", f"{z:.2f}"
            rows.append((group.block, label, *numbers, f"{p:.2g}" if p > 1e-300 else "<1e-300"))
    blocks = ["\n".join(map(printable, _heading(model))), aligned(rows, "<<>>>>")]
    if model.smoothing:
        splines = [
            (own.block, own.term, f"{own.freedom:.2f}", f"{own.parameter:.3g}")
            for own in model.smoothing
        ]
        blocks.append(aligned([("block", "spline", "edf", "smoothing"), *splines], "<<>>"))
    return "\n\n".join(
        filter(None, [*blocks, "\n".join(map(printable, _notes(model, parameters)))])
    )


def _heading(model: Fitted) -> Iterator[str]:
    structure = model.structure
    yield f"Marginal-slope probit model of {model.outcome!r} on the score {structure.score!r}"
    weights = "" if model.weights is None else f", weighted by {model.weights!r}"
    yield f"{model.rows:,} rows{weights}; {model.dropped_rows:,} dropped for missing values"
    state = "converged" if model.converged else "the smoothing parameters DID NOT SETTLE"
    yield f"Log-likelihood {model.log_likelihood:,.3f}; {state} in {model.passes} passes"
    if structure.grid:
        yield (
            f"Scores are empirical, and standardised by their mean {structure.score_centre:.6g} "
            f"and standard deviation {structure.score_scale:.6g}"
        )


def _notes(model: Fitted, parameters: Parameters) -> Iterator[str]:
    for name, levels in model.structure.levels.items():
        yield f"The reference level of {name!r} is {levels[0]!r}."
    for group in parameters.groups:
        if group.term and group.term.kind == "offset":
            yield f"The {group.block} block has the offset {group.term.column!r}."
    for own in model.smoothing:
        if own.bounds_reached:
            yield (
                f"The {own.block} is at {own.bounds_reached} of the bounds that keep the risk "
                "monotone; the standard errors ignore that."
            )


def plot(model: Fitted) -> Figure:
    parameters = Parameters(model.structure)
    # The two splines come first.
    panels = sorted(parameters.penalised, key=lambda pair: bool(pair[0].term))
    if not panels:
        raise UsageError("the model has no spline or smooth term to plot")
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise UsageError(f"plot needs matplotlib; install tailrace[plot]: {error}") from None
    across = min(len(panels), _PANELS_ACROSS)
    down = -(-len(panels) // across)
    figure = pyplot.figure(figsize=(4 * across, 3.2 * down), layout="constrained")
    free, covariance = np.array(model.parameters), np.array(model.covariance)
    # Names are shown as they are, whatever matplotlib would make of a $ in them.
    as_text: dict[str, Any] = {"parse_math": False, "usetex": False}
    for number, ((block, name, places, term, _), basis) in enumerate(panels, 1):
        x = np.linspace(basis.raw.t[0], basis.raw.t[-1], 200)
        values = basis.values(x)
        curve = values @ free[places]
        reach = INTERVAL_WIDTH * np.sqrt(((values @ covariance[places, places]) * values).sum(1))
        if term:
            x = term.centre + term.scale * x
            title, label = f"{name}, in the {block} block", term.column
        elif block == "score_warp":
            title = "Score warp h(z)"
            label = f"z: {model.structure.score}" + ", standardised" * bool(model.structure.grid)
        else:
            title, label = "Link deviation w(u)", "u = a + b z"
        axes = figure.add_subplot(down, across, number)
        axes.axhline(0, color="0.6", linewidth=0.8)
        axes.fill_between(x, curve - reach, curve + reach, alpha=0.25, linewidth=0)
        axes.plot(x, curve)
        axes.set_title(printable(title), **as_text)
        axes.set_xlabel(printable(label), **as_text)
    return figure
