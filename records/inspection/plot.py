"""Pictures: the clients' labels and sizes, and contact sheets of images."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedtf.errors import FedtfError, unknown
from fedtf.records import storage
from fedtf.records.dataset import StoredDataset
from fedtf.terminal import fitted

KINDS = ("auto", "bars", "heatmap", "sizes")
_MOST_BARS, _MOST_COLOURS, _MOST_TICKS = 1000, 20, 30


def plot(path: storage.Location, split: str = "train", kind: str = "auto") -> Figure:
    """A dataset's labels by client, as "bars" or a "heatmap", or its clients' "sizes"."""
    stored = StoredDataset(path)
    manifest, classes = stored.manifest, stored.schema.class_names
    sizes, counts = stored.split(split).client_sizes, stored.split(split).label_counts
    clients = manifest.client_names or [str(manifest.first_client + n) for n in range(len(sizes))]
    title = ", ".join(filter(None, (manifest.name, manifest.recipe.get("partition"), split)))
    if kind not in KINDS:
        raise unknown("kind of plot", kind, KINDS)
    if kind == "auto":
        few = len(sizes) <= 50 and len(classes or ()) <= _MOST_COLOURS
        kind = "sizes" if classes is None else "bars" if few else "heatmap"
    if kind != "sizes" and classes is None:
        raise FedtfError("These labels are for regression, so only the sizes can be drawn.")
    if kind == "bars" and len(classes or ()) > _MOST_COLOURS:
        raise FedtfError(f"Bars tell up to {_MOST_COLOURS} classes apart. Draw a heatmap.")

    order, axis_name = np.arange(len(sizes)), "client"
    if len(sizes) > 50:  # Too many to name, so like is put beside like.
        by_size = kind == "sizes"
        order = np.lexsort(
            [-sizes] if by_size else [-counts.max(1) / sizes.clip(1), counts.argmax(1)]
        )
        order = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_BARS)).astype(int)]
        sample = f"{len(order):,} of " * (len(order) < len(sizes))
        axis_name = f"{sample}{len(sizes):,} clients, by {'size' if by_size else 'commonest label'}"

    drawing = Figure(figsize=(9, 4.5), layout="constrained", dpi=110)
    drawing.suptitle(_literal(title, 80))
    # Where bars would be too thin to show both, the labels are shares and the sizes go on top.
    in_shares = kind == "heatmap" or (kind == "bars" and len(sizes) > 50)
    heights = counts[order] / (sizes[order, None].clip(1) if in_shares else 1)
    if in_shares:
        top, axes = drawing.subplots(2, sharex=True, height_ratios=[1, 4])
        _stack(top, sizes[order, None], ["0.45"])
    else:
        axes = drawing.subplots()
    if kind == "heatmap":
        image = axes.imshow(heights.T, aspect="auto", cmap="Blues", vmin=0, interpolation="nearest")
        drawing.colorbar(image, ax=axes, label="share of the client's rows", pad=0.01)
        _name_ticks(axes.yaxis, classes or ())
        axes.set_ylabel("label")
    elif kind == "bars":
        palette = colormaps["tab10" if counts.shape[1] <= 10 else "tab20"]
        layers = _stack(axes, heights, [palette(n) for n in range(counts.shape[1])])
        axes.set_ylabel("share of the client's rows" if in_shares else "rows")
        names = [_literal(name) for name in classes or ()]
        axes.legend(
            layers[::-1],
            names[::-1],
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            fontsize="small",
            title="label",
        )
    else:
        _stack(axes, sizes[order, None], ["C0"])
    axes.set(xlabel=axis_name, xlim=(-0.5, len(order) - 0.5))
    if len(sizes) > 50:
        axes.set_xticks([])
    else:
        _name_ticks(axes.xaxis, clients, rotation=0 if max(map(len, clients)) <= 3 else 90)
    return drawing


def contact_sheet(pictures: Sequence[tuple[np.ndarray, str]]) -> Figure:
    columns = min(len(pictures), max(5, math.ceil(math.sqrt(len(pictures)))))
    rows = math.ceil(len(pictures) / columns)
    drawing = Figure(figsize=(1.3 * columns, 1.6 * rows), dpi=110)
    for index, (pixels, caption) in enumerate(pictures):
        row, column = divmod(index, columns)
        axes = drawing.add_axes(
            ((column + 0.05) / columns, 1 - (row + 0.97) / rows, 0.9 / columns, 0.72 / rows)
        )
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
        axes.set_title("\n".join(map(_literal, caption.split("\n")[:2])), fontsize=8, pad=3)
        axes.axis("off")
    return drawing


def save(drawing: Figure, location: storage.Location) -> None:
    path, content = storage.as_path(location), io.BytesIO()
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise FedtfError(f"{path}: give a file name that ends in .png, .svg or .pdf.")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of missing glyphs.
        drawing.savefig(content, format=path.suffix[1:].lower())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.getvalue())


def _stack(axes: Any, heights: np.ndarray, colours: list[Any]) -> list[Any]:
    """Stacked bars, as one shape for each layer, which is quick for any number of clients."""
    gap = 0.1 if len(heights) <= 50 else 0
    edges = (np.arange(len(heights))[:, None] + [gap - 0.5, 0.5 - gap]).ravel()
    tops = np.zeros((2 * len(heights) - 1, heights.shape[1] + 1))
    tops[::2, 1:] = heights.cumsum(1)
    layers = [
        axes.stairs(
            tops[:, n + 1],
            edges,
            baseline=tops[:, n],
            fill=True,
            color=colour,
            lw=0,
            antialiased=False,
        )
        for n, colour in enumerate(colours)
    ]
    axes.set_ylabel("rows")
    axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    return layers


def _name_ticks(axis: Any, names: Sequence[str], **style: Any) -> None:
    places = range(0, len(names), -(-len(names) // _MOST_TICKS))
    axis.set_ticks(places, [_literal(names[place]) for place in places], fontsize="small", **style)


def _literal(text: str, width: int = 22) -> str:
    """Matplotlib would read what lies between dollar signs as mathematics."""
    return fitted(text, width).replace("$", r"\$")
