"""What `--out` may be, and what becomes of the folder that was there."""

import os
import stat
from pathlib import Path

import pytest

import fedtf
from fedtf import FedtfError
from fedtf.records.dataset import StoredDataset
from support import contents, images, write_dataset


@pytest.fixture
def export(tmp_path):
    whole = write_dataset(tmp_path / "whole", {"train": (*images(6), [2, 4])})
    return lambda out, **options: fedtf.export(whole, 0, out, **options)


@pytest.mark.parametrize("out", ["absent/../mine", "mine/absent/.."])
def test_a_detour_through_an_absent_folder_replaces_nothing(export, tmp_path, out):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes").write_bytes(b"mine")
    with pytest.raises(FedtfError, match="not a fedtf dataset"):
        export(tmp_path / out, overwrite=True)
    assert contents(tmp_path / "mine") == {"notes": b"mine"}


@pytest.mark.parametrize("out", ["{}/absent/../site", "file://{}/site"])
def test_the_summary_leads_to_what_was_written(export, tmp_path, out):
    assert StoredDataset(export(out.format(tmp_path))).folder.samefile(tmp_path / "site")


def test_a_file_that_is_only_named_like_ours_is_not_replaced(export, tmp_path):
    out = export(tmp_path / "site").path
    (out / "seed1-label_counts.npy").touch()
    with pytest.raises(FedtfError, match=r"seed1.* would be lost"):
        export(out, overwrite=True)


def test_a_dataset_with_a_damaged_manifest_can_be_replaced(export, tmp_path):
    out = export(tmp_path / "site").path
    sound = contents(out)
    os.truncate(out / "manifest.json", 99)
    assert contents(export(out, overwrite=True)) == sound


@pytest.mark.parametrize("mode", [0o700, 0o2770])
def test_the_folder_keeps_its_permissions(export, tmp_path, mode):
    (out := tmp_path / "private").mkdir()
    (out / ".DS_Store").touch()
    out.chmod(mode)
    for overwrite in (False, True):
        assert stat.S_IMODE(export(out, overwrite=overwrite).path.stat().st_mode) == mode


def test_a_folder_that_cannot_be_swapped_is_refused(export, tmp_path, monkeypatch):
    (out := tmp_path / "empty").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "is_mount", lambda path: path == out)
        with pytest.raises(FedtfError, match="mounted volume"):
            export(out)
    monkeypatch.chdir(out)
    with pytest.raises(FedtfError, match="current folder"):
        export(".")
    with pytest.raises(FedtfError, match="A path is needed"):
        export(None)
    assert os.listdir() == []
