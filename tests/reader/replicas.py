"""One worker of test_distribute.py: prints what its replicas were given."""

import json
import os
import resource
import sys
import time
from itertools import islice

import keras
import tensorflow as tf

import fedtf

is_cluster = "TF_CONFIG" in os.environ
cpus = [tf.config.LogicalDeviceConfiguration()] * (2 if is_cluster else 4)
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], cpus)
if is_cluster:
    # Its public constructor gives each worker one replica on a machine with no GPU.
    from tensorflow.python.distribute import collective_all_reduce_strategy as multi_worker

    def two_cpus(self, resolver, task):
        return (f"{task}/device:CPU:0", f"{task}/device:CPU:1"), "CPU"

    multi_worker.CollectiveAllReduceExtended._initialize_local_devices = two_cpus
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
else:
    strategy = tf.distribute.MirroredStrategy([f"CPU:{index}" for index in range(4)])
assert strategy.num_replicas_in_sync == 4


def load(name, memory="1GiB", ids=True):
    parser = fedtf.Parser(ids=ids, flatten=True, normalize="symmetric")
    return fedtf.load(f"{sys.argv[1]}/{name}", parser=parser, memory=memory)


def rows(batches):
    parts = (
        part for *_, ids in batches for part in strategy.experimental_local_results(ids["row"])
    )
    return [row for part in parts for row in part.numpy().tolist()]


def waited():
    time.sleep(0.03)
    return True


@tf.function
def count(batches):
    total = 0
    for _, y, _ in batches:
        total += strategy.reduce("SUM", strategy.run(tf.size, (y,)), axis=None)
    return total


names = ("tiny", "apart") if is_cluster else ("one", "uneven")
cases = [(name, by, "1GiB") for name in names for by in ("rows", "clients")]
report = {
    "finite": {
        f"{name} {by} {memory}": rows(
            load(name, memory).distribute(strategy, 16, seed=0, by=by, epochs=1)
        )
        for name, by, memory in [*cases, ("uneven", "clients", 8000)]
    },
    "endless": rows(islice(load("uneven").distribute(strategy, 16, seed=0), 26)),
    "evaluated": int(
        count(load("uneven").distribute(strategy, 16, seed=0, by="clients", epochs=1))
    ),
}
whole = load("uneven").distribute(strategy, 16, seed=0, epochs=1, drop_remainder=True)
report["whole batches"] = [len(rows([batch])) for batch in whole]
plain = strategy.experimental_distribute_dataset(load("one").batches(16))
report["finite"]["one by TensorFlow"] = rows(plain)
resumed = rows(islice(load("uneven").distribute(strategy, 16, seed=0, start_step=20), 6))
report["resumes"] = resumed == report["endless"][-len(resumed) :]

if is_cluster:
    own = load("apart").client(3 * strategy.cluster_resolver.task_id)
    try:
        own.distribute(strategy, 16, seed=0)
    except fedtf.FedtfError as error:
        report["refusal"] = str(error)
    sites = strategy.distribute_datasets_from_function(lambda _: own.stream(5, seed=0))
    report["own"] = sorted(rows(islice(sites, 1)))
else:
    top, updates = fedtf.compress.TopK(k=1), tf.constant([1.0, -2.0])

    @tf.function
    def send():
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        return top.compress({"w": updates * tf.cast(replica, tf.float32), "frozen": None})

    messages = strategy.experimental_local_results(strategy.run(send))
    report["received"] = sum(top.decompress(message)["w"] for message in messages).numpy().tolist()
    data, report["fits"] = load("one", ids=False), []
    with strategy.scope():
        model = keras.Sequential([keras.Input([192]), keras.layers.Dense(4)])
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True))
    untrained = model.get_weights()
    for batches, steps in (
        (data.stream(16, seed=0), 7),
        (data.distribute(strategy, 16, seed=0), 7),
        (data.batches(16), None),
    ):
        model.set_weights(untrained)
        fit = model.fit(batches, epochs=3, steps_per_epoch=steps, verbose=0, shuffle=False)
        report["fits"].append(fit.history["loss"])
    large = load("large")
    next(iter(large.stream(16, seed=0)))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    next(iter(strategy.experimental_distribute_dataset(large.stream(16, seed=0))))
    report["kibibytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    # Each iterator is dropped while its thread waits for a batch, which must not end the process.
    slow = data.stream(16, seed=0).filter(lambda *_: tf.numpy_function(waited, [], tf.bool))
    for _ in range(3):
        next(iter(strategy.experimental_distribute_dataset(slow)))
        next(iter(strategy.distribute_datasets_from_function(lambda _: slow)))
print(json.dumps(report))
