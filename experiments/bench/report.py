"""The benchmark's results as text and as a figure."""

import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Row = dict[str, Any]
LINE = "{:<40} {:>9} {:>9} {:>7} {:>9} {:>9} {:>8}  {}"
HEADER = LINE.format("workload", "gdlab", "peer", "ratio", "compile", "peer's", "peak MB", "peer")


def lines(name: str, row: Row) -> str:
    """Compile time is what the first call took beyond a warm one."""
    if "skipped" in row:
        return f"{name:<40} skipped: {row['skipped']}"
    ours = duration(row["seconds"]), duration(row["compile_seconds"])
    peer = ["", "", ""]
    if "peer" in row:
        peer = [
            duration(row["peer_seconds"]),
            f"{row['ratio']:.2f}x",
            duration(row["peer_compile_seconds"]),
        ]
    cells = (
        ours[0],
        peer[0],
        peer[1],
        ours[1],
        peer[2],
        f"{row['peak_mb']:,.0f}",
        row.get("peer", ""),
    )
    notes = [f"{other}: {duration(seconds)}" for other, seconds in row["others"].items()]
    if "limit" in row:
        times = row["seconds"] / row["peer_seconds"]
        verdict = "within" if times <= row["limit"] else "OVER"
        notes.append(
            f"{times:.2f} times the peer's time: {verdict} the limit of {row['limit']:.3g}"
        )
    if "share_of_peak" in row:
        notes.append(f"{row['share_of_peak']:.0%} of the speed of a large matrix product")
    if "output_mb" in row:
        notes.append(f"output: {row['output_mb']:.1f} MB")
    return "\n    ".join([LINE.format(name, *cells).rstrip(), *notes])


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def mean_ratio(rows: dict[str, Row], names: Iterable[str]) -> float:
    return statistics.geometric_mean(rows[name]["ratio"] for name in names)


def draw(rows: dict[str, Row], path: Path) -> None:
    from matplotlib.figure import Figure

    ratios = {name: row["ratio"] for name, row in rows.items() if row.get("ratio")}
    if not ratios:
        return
    figure = Figure(figsize=(8, 1.2 + 0.32 * len(ratios)), layout="constrained")
    ax = figure.subplots()
    colours = ["#0072B2" if ratio >= 1 else "#D55E00" for ratio in ratios.values()]
    bars = ax.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
    ax.bar_label(bars, [f"{ratio:.3g}x" for ratio in ratios.values()], padding=3)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlabel="The peer's time over gdlab's")
    ax.set_xlim(min(1, *ratios.values()) / 2, max(1, *ratios.values()) * 2)
    ax.invert_yaxis()
    figure.savefig(path, dpi=120)
