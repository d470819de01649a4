"""Draws images/partitions.png: scikit-learn's digits under each partitioner."""

import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import fedtf

SPECS = """iid stratified shards:per_client=2 dirichlet:alpha=0.3 dirichlet:alpha=0.3,equal=true
classes:per_client=3 quantity:sigma=1 sizes:1,2,3,4,5,6,7,8 feature:column=28
feature:column=28,strictness=0.3 column:name=36 file:path=owners.npy"""

x, y = load_digits(return_X_y=True)
figure = Figure(figsize=(11, 6), layout="constrained")
with tempfile.TemporaryDirectory() as folder:
    np.save(f"{folder}/owners.npy", y // 3)
    for axes, spec in zip(figure.subplots(3, 4).flat, SPECS.split()):
        partition = spec.replace("owners", f"{folder}/owners")
        out = fedtf.convert({"train": (x, y)}, f"{folder}/d", partition=partition, overwrite=True)
        counts = fedtf.load(out).label_counts
        for rows, top in zip(counts.T, counts.cumsum(1).T):
            axes.bar(range(len(counts)), rows, bottom=top - rows)
        axes.set_title(spec, fontsize=10)
        axes.set_xticks([])
figure.supxlabel("clients, with a colour for each label", fontsize=10)
figure.supylabel("rows", fontsize=10)
figure.savefig(Path(__file__).parent / "images" / "partitions.png", dpi=90)
