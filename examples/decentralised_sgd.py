"""Decentralised SGD on 9 devices, uncompressed and as CHOCO-SGD (Koloskova et al., 2019).

fedtf convert mnist --out out/mnist --clients 9 --partition dirichlet:alpha=0.3
python examples/decentralised_sgd.py out/mnist --out bytes.png
"""

import argparse

import tensorflow as tf
from matplotlib.figure import Figure

import fedtf
from fedtf import compress, topology

cli = argparse.ArgumentParser(description=__doc__.splitlines()[0])
cli.add_argument("dataset")
cli.add_argument("--steps", type=int, default=2000)
cli.add_argument("--out", default="bytes.png")
args = cli.parse_args()

DEVICES, STEP = 9, 0.1
GRAPHS = {"ring": topology.ring(DEVICES), "torus": topology.torus(3)}
# Each compressor, and how far a device moves towards what it has heard of its neighbours.
METHODS = {
    "uncompressed": (None, 1.0),
    "TopK, 1%": (compress.TopK(fraction=0.01, stacked=True), 0.05),
    "QSGD, 64 levels": (compress.QSGD(levels=64, stacked=True), 0.5),
}

parser = fedtf.Parser(normalize="unit", flatten=True, one_hot=True)
train, test = (fedtf.load(args.dataset, split, parser) for split in ("train", "test"))
streams = tf.data.Dataset.zip(*train.per_device(32 * DEVICES, DEVICES, seed=0))
test_x, test_y = next(iter(test.batches(len(test))))


def run(graph, compressor, pull):
    """Yields the bytes that each device has sent, and the devices' mean accuracy."""
    mixing = topology.mixing_matrix(graph)
    neighbours = float(tf.reduce_sum(graph)) / DEVICES - 1

    @tf.function
    def advance(models, heard, batches, seed):
        x, y = map(tf.stack, zip(*batches))
        models -= STEP * tf.matmul(x, tf.nn.softmax(x @ models) - y, transpose_a=True) / x.shape[1]
        if compressor is None:
            return topology.gossip(mixing, models), heard, 4 * tf.size(models)
        # Devices send only how they differ from what their neighbours have heard of them.
        message = compressor.compress(models - heard, seed=seed)
        heard += compressor.decompress(message)
        return models + pull * (topology.gossip(mixing, heard) - heard), heard, message.nbytes

    models = heard = tf.zeros([DEVICES, test_x.shape[1], test_y.shape[1]])
    for step, batches in streams.take(args.steps).enumerate(1):
        models, heard, sent = advance(models, heard, batches, step)
        if int(step).bit_count() == 1 or step == args.steps:
            right = sum(int(fedtf.count_correct(test_x @ model, test_y)) for model in models)
            yield int(step) * int(sent) * neighbours / DEVICES, right / DEVICES / len(test)


figure = Figure(figsize=(9, 3.6), layout="constrained")
for axes, (shape, graph) in zip(figure.subplots(1, 2, sharex=True, sharey=True), GRAPHS.items()):
    for method, settings in METHODS.items():
        sent, accuracy = zip(*run(graph, *settings))
        axes.semilogx(sent, accuracy, ".-", label=method)
        print(f"{shape}, {method}: test accuracy {accuracy[-1]:.4f} for {sent[-1] / 1e6:.1f} MB")
    axes.set(title=shape, xlabel="bytes sent by each device", ylabel="devices' mean test accuracy")
    axes.legend()
figure.savefig(args.out)
