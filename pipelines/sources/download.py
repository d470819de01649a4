"""Fetches a named dataset from its publisher, through TFDS's download manager."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import partialmethod
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from fedtf.errors import FedtfError
from fedtf.pipelines.sources.files import Listing, SourceFile

_LONGEST_WAIT = 60  # seconds


class Download(NamedTuple):
    url: str
    size: int = 0
    sha256: str | None = None

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


DOWNLOADS = {
    dataset: tuple(Download(**file) for file in files)
    for dataset, files in json.loads(Path(__file__).with_name("downloads.json").read_text()).items()
}


@contextmanager
def few_retries() -> Iterator[None]:
    """TFDS's own ten retries take over three minutes to find that there is no network.

    It would also wait for ever on a server that stalls.
    """
    from tensorflow_datasets.core.download import downloader

    session = downloader.requests.Session
    get = partialmethod(session.get, timeout=_LONGEST_WAIT)
    with mock.patch.object(downloader, "MAX_RETRIES", 2), mock.patch.object(session, "get", get):
        yield


def fetch(dataset: str) -> Listing:
    """The files, checked and cached in TFDS's folder. FEDTF_MIRROR replaces the publisher."""
    import tensorflow_datasets as tfds

    downloads = DOWNLOADS[dataset]
    mirror = os.environ.get("FEDTF_MIRROR", "").rstrip("/")
    urls = {f"{mirror}/{dataset}/{d.name}" if mirror else d.url: d for d in downloads}
    known = {
        url: tfds.download.checksums.UrlInfo(tfds.core.utils.Size(d.size), d.sha256, d.name)
        for url, d in urls.items()
        if d.sha256
    }
    cache = os.environ.get("TFDS_DATA_DIR", os.path.expanduser("~/tensorflow_datasets"))
    manager = tfds.download.DownloadManager(
        download_dir=os.path.join(cache, "downloads"), url_infos=known, dataset_name=dataset
    )
    bars = nullcontext() if sys.stderr.isatty() else mock.patch.object(_bars(), "_active", False)
    try:
        with few_retries(), bars, redirect_stdout(sys.stderr):
            paths = manager.download(list(urls))
    except Exception as error:  # From requests, from TFDS, or from the disk.
        changed = "Checksum" in type(error).__name__
        cause = "a file differs from the publisher's checksum" if changed else f"{error!s:.200}"
        raise FedtfError(
            f"Could not download {dataset} ({cause}). Fetch {' '.join(d.url for d in downloads)} "
            "into a folder, and pass that as --source."
        ) from None
    # Named with the cache's folder, so that a message on a damaged one says where it is.
    files = [
        SourceFile.at(str(path), f"{path.parent}/{d.name}") for path, d in zip(paths, downloads)
    ]
    for file, download in zip(files, downloads):
        if download.size not in (0, file.size):
            raise FedtfError(f"{file.url} has been damaged since its download. Delete it.")
    return files


def _bars() -> object:
    from tensorflow_datasets.core.utils import tqdm_utils

    return tqdm_utils
