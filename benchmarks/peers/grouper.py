"""Dataset Grouper, on rows that TFDS can already read. Usage: convert|rounds DATASET OUT"""

import json
import sys
import time

import apache_beam as beam
import dataset_grouper
import tensorflow_datasets as tfds
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

work, dataset, out = sys.argv[1:]
builder = tfds.builder_from_directory(dataset)
if work == "convert":
    for split in ("train", "test"):
        with beam.Pipeline(FnApiRunner()) as job:
            dataset_grouper.tfds_to_tfrecords(
                builder,
                split,
                f"{out}-{split}",
                lambda row: b"%d" % int(row["client"]),
                num_shards=4,
            )(job)
else:
    groups = dataset_grouper.PartitionedDataset(f"{out}-train*", builder.info.features)
    clients, times = iter(groups.build_group_stream().repeat()), []
    for _ in range(6):
        start = time.perf_counter()
        for _ in range(10):
            rows = next(clients).shuffle(600).batch(10)
            # Stacked, which spares it a Python step for each batch.
            for batches in rows.batch(60):
                batches["data"].numpy() / 255.0
        times.append(time.perf_counter() - start)
    print(json.dumps({"round": sorted(times)[2]}))
