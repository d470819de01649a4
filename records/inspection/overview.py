"""What `fedtf inspect` reports, as data and as one screen of text."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from humanfriendly import format_size

from fedtf.records.dataset import StoredDataset, StoredSplit
from fedtf.records.inspection import features
from fedtf.records.manifest import FORMAT_VERSION
from fedtf.records.summary import describe_rows, describe_split
from fedtf.terminal import count_of, fitted

_SKEWS = {
    "hellinger": "Hellinger",
    "jensen_shannon": "Jensen–Shannon",
    "size_variation": "sizes' std/mean",
}
_SHADES = " ░▒▓█"
_MAP_CLIENTS, _MAP_CLASSES, _WIDTH = 64, 10, 80


def skew(sizes: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    """The clients' mean distances from the pooled mix, from 0 to 1, and the spread of sizes."""
    found = {}
    if counts.size:
        own, pooled = counts[sizes > 0] / sizes[sizes > 0, None], counts.sum(0) / sizes.sum()

        def entropy(mixes: np.ndarray) -> np.ndarray:
            return -(mixes * np.log2(np.maximum(mixes, 1e-300))).sum(-1)

        divergence = entropy((own + pooled) / 2) - (entropy(own) + entropy(pooled)) / 2
        found["hellinger"] = float(np.sqrt(np.maximum(1 - np.sqrt(own * pooled).sum(1), 0)).mean())
        found["jensen_shannon"] = float(np.sqrt(np.maximum(divergence, 0)).mean())
    return found | {"size_variation": float(sizes.std() / sizes.mean())}


def dataset_report(stored: StoredDataset) -> dict[str, Any]:
    manifest, schema = stored.manifest, stored.schema
    records = sum(split.rows for split in manifest.splits.values())
    return {
        "name": manifest.name,
        "format_version": FORMAT_VERSION,
        "records": records,
        "bytes": records * stored.layout.record_bytes,
        "features": features.of_dataset(stored),
        "recipe": manifest.recipe,
        "clients": manifest.num_clients,
        "first_client": manifest.first_client,
        "client_names": manifest.client_names,
        "class_names": schema.class_names,
        "column_names": schema.column_names,
        "categories": schema.categories,
        "splits": {
            name: {
                **vars(split.info),
                "files": len(split.info.files),
                "skew": skew(split.client_sizes, split.label_counts),
                "client_sizes": split.client_sizes.tolist(),
                "label_counts": split.label_counts.tolist(),
            }
            for name, split in stored.splits.items()
        },
    }


def dataset_lines(stored: StoredDataset) -> Iterator[str]:
    manifest, schema, recipe = stored.manifest, stored.schema, stored.manifest.recipe
    records = sum(split.rows for split in manifest.splits.values())
    size = format_size(records * stored.layout.record_bytes)
    clients = count_of(manifest.num_clients, "client")
    yield f"{manifest.name}: {count_of(records, 'record')}, {size}, {clients}"
    steps = [f"{key} {recipe[key]}" for key in ("partition", "seed") if key in recipe]
    steps += [f"{key} {value}" for key, value in recipe.get("options", {}).items()]
    steps += [key for key in ("exported", "embedding") if key in recipe]
    split = next(iter(stored.splits.values()))
    facts = {
        "recipe": ", ".join(steps),
        "sources": ", ".join(source["name"] for source in recipe.get("sources", ())),
        "rows": describe_rows(schema),
        "columns": ", ".join((schema.column_names or ())[:40]),
        "classes": ", ".join((schema.class_names or ())[:40]),
        "clients": ", ".join((manifest.client_names or [])[:40]),
        **{name: describe_split(each) for name, each in stored.splits.items()},
        "skew": ", ".join(
            f"{_SKEWS[name]} {value:.3f}"
            for name, value in skew(split.client_sizes, split.label_counts).items()
        ),
    }
    for name, text in facts.items():
        if text:
            yield f"  {name:<11}{fitted(text, _WIDTH - 13)}"
    if schema.class_names:
        yield from _label_map(split, schema.class_names)


def _label_map(split: StoredSplit, names: tuple[str, ...]) -> Iterator[str]:
    """A column for each client, or for an even sample of them: averages would hide their skew."""
    total = len(split.client_sizes)
    shown = np.linspace(0, total - 1, min(total, _MAP_CLIENTS)).round().astype(int)
    classes = np.sort(np.argsort(-split.label_counts.sum(0), kind="stable")[:_MAP_CLASSES])
    shares = split.label_counts[shown] / np.maximum(split.client_sizes[shown], 1)[:, None]
    levels = np.ceil(np.sqrt(shares / max(shares.max(), 1e-9)) * (len(_SHADES) - 1)).astype(int)
    clients = "client" if len(shown) == total else f"{len(shown)} of {total:,} clients"
    labels = "Labels" if len(classes) == len(names) else f"The {len(classes)} commonest labels"
    yield f"  {labels} by {clients} in {split.name} (█ is up to {shares.max():.0%}):"
    width = min(_MAP_CLIENTS // len(shown), 4)
    for label in classes:
        cells = "".join(_SHADES[level] * width for level in levels[:, label])
        yield f"  {fitted(names[label], 10):>10} │{cells}│"


def files_lines(report: dict[str, Any]) -> Iterator[str]:
    packing = "".join(f", {kind}" for kind in report["compression"] if kind != "none")
    yield (
        f"{count_of(report['records'], 'record')} in {count_of(report['files'], 'file')}, "
        f"{format_size(report['bytes'])}{packing}"
    )
    for kind, count in report["kinds"].items():
        yield f"  {count:,} {'neither Example nor SequenceExample' if kind == 'other' else kind}"
    table = [["feature", "type", "length", "in records", ""]]
    for name, feature in report["features"].items():
        extras = [
            feature.get("image"),
            *(f"{_span(feature[key])} {key}" for key in ("bytes", "steps") if key in feature),
        ]
        share = (
            "all" if feature["share"] == 1 else f"{min(max(feature['share'], 0.001), 0.999):.1%}"
        )
        details = ", ".join(filter(None, extras))
        table.append([fitted(name, 48), feature["type"], _span(feature["length"]), share, details])
    widths = [max(map(len, column)) for column in zip(*table)]
    for row in table if report["features"] else ():
        yield ("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths))).rstrip()


def _span(ends: list[int]) -> str:
    return f"{ends[0]:,}" if ends[0] == ends[1] else f"{ends[0]:,} to {ends[1]:,}"
