"""Local SGD with periodic averaging and redundancy (Haddadpour et al., 2019), on two processes.

fedtf convert adult --out out/adult
python examples/local_sgd.py out/adult
"""

import argparse
import json
import os
import socket
import subprocess
import sys

cli = argparse.ArgumentParser(description=__doc__.splitlines()[0])
cli.add_argument("dataset")
cli.add_argument("--rounds", type=int, default=150)
cli.add_argument("--local-steps", type=int, default=20)
cli.add_argument("--redundancy", type=float, default=0.1)
args = cli.parse_args()


def start_workers():
    """Runs this file again in two processes, and tells each where the other is."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
    workers = []
    for index in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        environment = {**os.environ, "TF_CONFIG": config}
        workers.append(subprocess.Popen([sys.executable, *sys.argv], env=environment))
    return max(abs(worker.wait()) for worker in workers)


def train():
    import tensorflow as tf

    import fedtf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    parser = fedtf.Parser(normalize="dataset", expand_categories=True, flatten=True)
    data, test = (fedtf.load(args.dataset, split, parser) for split in ("train", "test"))
    if len(data.class_names or ()) != 2:
        cli.error("this model needs a dataset of two classes")
    batches = iter(data.distribute(strategy, 256, seed=0, redundancy=args.redundancy))

    # Every category has a column, so the model needs no bias.
    def local_step(weights, batch, step):
        x, y = batch
        errors = tf.sigmoid(x @ weights) - tf.cast(y, tf.float32)[:, None]
        return weights - step * tf.matmul(x, errors, transpose_a=True) / len(x)

    @tf.function
    def communication_round(weights, batches, step):
        for _ in range(args.local_steps):
            weights = strategy.run(local_step, (weights, next(batches), step))
        return strategy.reduce("MEAN", weights, axis=None)

    weights = tf.zeros([test.batches(1).element_spec[0].shape[1], 1])
    for number in range(args.rounds):
        weights = communication_round(
            weights, batches, tf.constant(0.5 * (1 - number / args.rounds))
        )
    if strategy.cluster_resolver.task_id == 0:
        right = sum(int(fedtf.count_correct(x @ weights, y, 0)) for x, y in test.batches(4096))
        print(f"test accuracy {right / len(test):.4f}")


if "TF_CONFIG" in os.environ:
    train()
else:
    sys.exit(start_workers())
