import json
import pickle

import numpy as np
import pytest
import tensorflow as tf

import fedtf
from fedtf import FedtfError, Parser
from support import gathered, images, write_dataset


@pytest.mark.parametrize("clients", [3, 1200])
def test_an_export_has_its_clients_batches_and_nothing_of_the_others(tmp_path, cli, clients):
    sizes, names = [77, 40] + [9] * (clients - 2), [f"site-{n}-x" for n in range(clients)]
    x, y = images(sum(sizes))
    x[77:117] = x[77:117] // 2 + 1
    whole = write_dataset(tmp_path / "whole", {"train": (x, y, sizes)}, client_names=names)
    site = tmp_path / "site"
    assert cli("export", whole, "--client", "site-1-x", "--out", site).status == 0
    assert cli("verify", site).out == "OK: 40 records in 1 file\n"
    for normalize in ("dataset", "client"):
        parser = Parser(normalize=normalize, ids=True, augment=fedtf.Augment(pad=1))
        ours, theirs = fedtf.load(site, parser=parser), fedtf.load(whole, parser=parser).client(1)
        both = [gathered(data.client(1).stream(16, seed=3, epochs=2)) for data in (ours, theirs)]
        tf.nest.map_structure(np.testing.assert_array_equal, *both)
    assert (ours.client_names, ours.client_sizes.tolist()) == (["site-1-x"], [40])
    everything = b"".join(file.read_bytes() for file in site.iterdir())
    assert b"site-0-x" not in everything
    assert x[0].tobytes() not in everything
    assert max(json.loads((site / "manifest.json").read_text())["splits"]["train"]["max"]) <= 128
    with pytest.raises(FedtfError, match="being read"):
        fedtf.export(whole, 1, whole, overwrite=True)


def test_a_view_can_be_sent_to_another_process(small):
    view = small.load(normalize="client").clients([2, 0])
    expected = gathered(view.stream(16, seed=0, epochs=1))
    sent = pickle.dumps(view)
    assert len(sent) < small.x.nbytes / 4
    found = gathered(pickle.loads(sent).stream(16, seed=0, epochs=1))
    tf.nest.map_structure(np.testing.assert_array_equal, found, expected)


def test_one_name_is_not_a_list_of_clients(tmp_path):
    splits = {"train": (*images(6), [1, 2, 3])}
    data = fedtf.load(write_dataset(tmp_path / "d", splits, client_names=["1", "2", "12"]))
    assert data.clients(tf.constant(["12"])).client_names == ["12"]
    with pytest.raises(FedtfError, match="list of clients, not '12'"):
        data.clients("12")
    with pytest.raises(FedtfError, match="list of clients, not '12'"):
        data.rounds(cohorts=["12"], batch_size=1, seed=0)
