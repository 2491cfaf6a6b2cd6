"""The comparisons with the peers, as bars."""

from pathlib import Path

from matplotlib import pyplot

from .load import Figures
from .peers import CONSUME, INGEST, LATENCY, SINGLY, SYSTEMS

PANELS = {
    INGEST: ("Batches written (million rows/s)", 1e6),
    SINGLY: ("Single rows written (million rows/s)", 1e6),
    CONSUME: ("Batches consumed and committed (million rows/s)", 1e6),
    LATENCY: ("Write to consumer, p99 (ms; less is better)", 1),
}
NAMES = ["Runnel", "Valkey", "NATS, no sync"]


def draw(medians: Figures, path: Path) -> None:
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "runnel", "font.size": 9}
    figure, panels = pyplot.subplots(2, 2, figsize=(9, 3.4), layout="constrained")
    for panel, (work, (title, unit)) in zip(panels.flat, PANELS.items(), strict=True):
        values = [medians[f"{work}: {system}"] / unit for system in SYSTEMS]
        panel.bar_label(panel.barh(NAMES, values, color=["#1f6feb", "#8c959f", "#c9d1d9"]), fmt="%.2f", padding=3)
        panel.set(xticks=[], xlim=(0, max(values) * 1.15))
        panel.set_title(title, loc="left")
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
