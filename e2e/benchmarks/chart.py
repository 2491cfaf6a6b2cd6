"""The comparisons with the peers, as bars."""

from pathlib import Path

from matplotlib import pyplot

from .load import SYNCED_NATS, Figures
from .peers import CONSUME, INGEST, LATENCY, SINGLY

PANELS = {
    INGEST: ("Batches written (million rows/s)", 1e6),
    CONSUME: ("Batches consumed and committed (million rows/s)", 1e6),
    SINGLY: ("Single rows written (million rows/s)", 1e6),
    LATENCY: ("Write to consumer, p99 (ms; less is better)", 1),
}
RUNNEL, SYNCED, UNSYNCED = "#1f6feb", "#8c959f", "#c9d1d9"
BARS = {
    "Runnel": ("Runnel", RUNNEL),
    "Valkey": ("Valkey", SYNCED),
    "Valkey, sent LZ4": ("Valkey, sent LZ4", SYNCED),
    SYNCED_NATS: (SYNCED_NATS, SYNCED),
    "NATS": ("NATS, no sync", UNSYNCED),
    "NATS, sent LZ4": ("the same, sent LZ4", UNSYNCED),
}


def draw(medians: Figures, path: Path) -> None:
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "runnel", "font.size": 9}
    figure, panels = pyplot.subplots(2, 2, figsize=(9, 4.2), height_ratios=[6, 4], layout="constrained")
    for panel, (work, (title, unit)) in zip(panels.flat, PANELS.items(), strict=True):
        bars = {bar: medians[label] / unit for system, bar in BARS.items() if (label := f"{work}: {system}") in medians}
        (names, colours), values = zip(*bars, strict=True), list(bars.values())
        panel.bar_label(panel.barh(names, values, color=colours), fmt="%.2f", padding=3)
        panel.set(xticks=[], xlim=(0, max(values) * 1.15))
        panel.set_title(title, loc="left")
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
