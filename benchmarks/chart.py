"""The times of `reads.py` as a picture."""

import reads
from matplotlib.figure import Figure

COLOURS = {reads.FLOOR: "#c9ced6", reads.OURS: "#0b6e99"}
PEER_COLOUR = "#7d8590"


def draw(figures, title, path):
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
