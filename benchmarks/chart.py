"""The times of `reads.py` and of `queries.py` as pictures."""

import numpy as np
import queries
import reads
from matplotlib.figure import Figure

COLOURS = {reads.FLOOR: "#c9ced6", reads.OURS: "#0b6e99"}
QUERY_COLOURS = {"vortex": "#0b6e99", "parquet": "#6db6d6"}
PEER_COLOUR = "#7d8590"


def draw_reads(figures, title, path):
    shown = [reads.FLOOR, reads.OURS, *reads.PEERS]
    sizes = {figure.work: figure.value for figure in figures if figure.by == reads.FILE}
    picture = Figure(figsize=(9, 0.6 + 1.55 * len(sizes)), layout="constrained")
    picture.suptitle(f"Milliseconds to read a whole file: {title}", x=0.01, ha="left", size=11)
    for axes, (work, size) in zip(picture.subplots(len(sizes)), sizes.items(), strict=True):
        times = {figure.by: figure.value for figure in figures if figure.work == work}
        names = [name for name in shown if name in times]
        colours = [COLOURS.get(name, PEER_COLOUR) for name in names]
        bars = axes.barh(names, [times[name] for name in names], color=colours)
        axes.bar_label(bars, fmt=lambda value: f"{value:,.{int(value < 100)}f}", padding=3, size=9)
        axes.set_title(f"{work}, {size:,.0f} MB as Vortex", loc="left", size=10, weight="bold")
        axes.invert_yaxis()
        axes.margins(x=0.08)
        axes.set_xticks([])
        axes.tick_params(length=0, labelsize=9)
        axes.spines[:].set_visible(False)
    picture.savefig(path, dpi=110)


def draw_queries(figures, machine, path):
    """Ours on the local executor, or else through a cluster. Without times it draws nothing."""
    times = {}
    for figure in figures:
        if figure.by in queries.QUERIES and figure.unit == "ms":
            times.setdefault(figure.work, {})[figure.by] = figure.value
    colours = {}
    for kind, colour in QUERY_COLOURS.items():
        works = [queries.our_work(executor, kind) for executor in ("local", "cluster")]
        colours |= dict.fromkeys([work for work in works if work in times][:1], colour)
    if not colours:
        return
    colours[queries.DUCKDB] = PEER_COLOUR
    names = list(times[queries.DUCKDB])
    scale = next(figure.value for figure in figures if figure.work == queries.SCALE)
    picture = Figure(figsize=(10, 3.8), layout="constrained")
    title = f"Milliseconds for each query of TPC-H at scale factor {scale:g}: {machine}"
    picture.suptitle(title, x=0.01, ha="left", size=11)
    axes, width = picture.subplots(), 0.8 / len(colours)
    for place, (work, colour) in enumerate(colours.items()):
        found = times[work]
        label = f"{work}: {sum(found.values()) / 1000:.2f} s for {len(found)} queries"
        middles = np.arange(len(names)) + (place + 0.5) * width - 0.4
        heights = [found.get(name, np.nan) for name in names]
        axes.bar(middles, heights, width, color=colour, label=label)
    axes.set_xticks(range(len(names)), [f"Q{int(name[1:])}" for name in names])
    axes.margins(x=0.01, y=0.25)
    axes.legend(loc="upper left", edgecolor="white", framealpha=1, fontsize=9)
    axes.grid(axis="y", color="#e6e8eb")
    axes.set_axisbelow(True)
    axes.tick_params(length=0, labelsize=9)
    axes.spines[:].set_visible(False)
    picture.savefig(path, dpi=110)
