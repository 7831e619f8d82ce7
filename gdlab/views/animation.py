"""A GIF of any figure whose lines know their steps: it draws them again, a little at a time."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from mpl_toolkits.mplot3d.art3d import Line3D
from PIL import Image

from gdlab.errors import InputError

MOST_FRAMES = 60
SECONDS = 5
LONGEST_FRAME_MS, LAST_FRAME_MS = 500, 1500


def on_step(line: Artist, steps: np.ndarray, show: Callable[..., object]) -> None:
    """Say at which steps the line changes, and how to `show(step)` it as it is then."""
    vars(line)["gdlab_steps"] = np.asarray(steps), show


def appear_at(artist: Artist, step: int) -> None:
    on_step(artist, np.array([step]), lambda now: artist.set_visible(now >= step))


def set_steps(line: Line2D, steps: np.ndarray) -> None:
    """Say at which step each point of the line appears."""
    is_solid = isinstance(line, Line3D)
    points = np.array(line.get_data_3d() if isinstance(line, Line3D) else line.get_data())

    def show(step: int) -> None:
        so_far = points[:, steps <= step]
        line.set(**{"data_3d" if is_solid else "data": so_far}, visible=so_far.size > 0)

    on_step(line, steps, show)


def early_and_late(size: int, most: int) -> np.ndarray:
    """Up to `most` indices below `size`: all the first ones, then ever fewer, and the last."""
    if size <= most:
        return np.arange(size)
    return np.arange(most) + np.round(np.linspace(0, 1, most) ** 3 * (size - most)).astype(int)


def save_gif(figure: Figure, ax: Axes, path: Path) -> None:
    every = (line for each in figure.axes for line in [*each.lines, *each.texts])
    lines = {line: vars(line)["gdlab_steps"] for line in every if "gdlab_steps" in vars(line)}
    if not lines:
        raise InputError("A GIF needs a figure that unfolds by step, such as 'path' or 'loss'.")
    steps = np.unique(np.concatenate([own for own, _ in lines.values()]))
    canvas = FigureCanvasAgg(figure)
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85}
    counter = figure.text(0.98, 0.97, "", transform=ax.transAxes, ha="right", va="top", bbox=box)
    for artist in (*lines, counter):
        artist.set_animated(True)
    for line in lines:
        if isinstance(line, Line2D) and line.get_gid() == "series" and line.get_marker() == "None":
            line.set(marker="o", markevery=[-1])
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)

    def frame(step: int) -> Image.Image:
        canvas.restore_region(background)
        for line, (_, show) in lines.items():
            show(step)
            figure.draw_artist(line)
        counter.set_text(f"step {step:,}")
        figure.draw_artist(counter)
        return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")

    indexed = _indexer(frame(steps[-1]))
    frames = [indexed(frame(step)) for step in steps[early_and_late(len(steps), MOST_FRAMES)]]
    pause = min(LONGEST_FRAME_MS, 1000 * SECONDS // len(frames))
    pauses = [pause] * (len(frames) - 1) + [LAST_FRAME_MS]
    frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], duration=pauses, loop=0)


def _indexer(model: Image.Image) -> Callable[[Image.Image], Image.Image]:
    """One palette for all frames keeps the file small. Pillow matches colours so loosely that it
    would tint the shades of contours, so each gets its nearest here."""
    by_count: Any = sorted(model.getcolors(2**24) or [], reverse=True)
    spread = model.quantize(128, Image.Quantize.MAXCOVERAGE).getpalette() or []
    palette = np.vstack([[rgb for _, rgb in by_count[:128]], np.reshape(spread, (-1, 3))[:128]])
    nearest = np.full(2**24, -1, np.int16)  # By a colour's 24 bits.

    def indexed(frame: Image.Image) -> Image.Image:
        codes = np.asarray(frame.convert("RGBX")).view("<u4")[..., 0] & 0xFFFFFF
        new = np.unique(codes[nearest[codes] < 0])
        colours = (new[:, None] >> np.array([0, 8, 16])) & 0xFF
        nearest[new] = np.abs(colours[:, None] - palette).sum(axis=2).argmin(axis=1)
        image = Image.fromarray(nearest[codes].astype(np.uint8))
        image.putpalette(palette.ravel().tolist())
        return image

    return indexed
