import functools
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import fedtf
from fedtf.records.inspection.target import open_targets
from fedtf.records.inspection.verify import verify
from support import images, rows_of, write_dataset


@pytest.fixture
def store(tmp_path):
    """80 files on a slow server, which notes each request for one and how many are then open."""
    path = write_dataset(tmp_path / "d", {"train": (*images(1600), [20] * 80)})
    waiting, crowds = set(), []

    class Slow(SimpleHTTPRequestHandler):
        def send_head(self):
            if "tfrecord" in self.path and self.command == "GET":
                waiting.add(self)
                crowds.append(len(waiting))
                time.sleep(0.1)
                waiting.discard(self)
            return super().send_head()

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), functools.partial(Slow, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"http://127.0.0.1:{server.server_port}/d"
        yield SimpleNamespace(url=url, path=path, crowds=crowds)
        server.shutdown()


@pytest.mark.parametrize("memory", ["1GiB", 300_000])
def test_each_file_is_fetched_once_and_many_at_a_time(store, memory):
    remote, local = (
        rows_of(fedtf.load(at, parser=fedtf.Parser(ids=True), memory=memory).batches(32))
        for at in (store.url, store.path)
    )
    assert remote == local
    assert len(store.crowds) <= 82  # Windows may end within a file.
    assert max(store.crowds) > 8


def test_verify_fetches_many_files_at_a_time(store):
    assert verify(open_targets([store.url])).records == 1600
    assert max(store.crowds) > 8


@pytest.mark.parametrize("memory", ["1GiB", 300_000])
def test_a_missing_file_is_named(store, memory):
    lost = next(store.path.glob("*tfrecord-00050-*"))
    lost.unlink()
    with pytest.raises(Exception, match=lost.name):
        list(fedtf.load(store.url, memory=memory).batches(32))
