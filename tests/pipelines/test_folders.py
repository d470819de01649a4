"""Which files of a folder are read: each once, and none lost."""

import os
from unittest import mock

import pytest

from fedtf import FedtfError
from fedtf.records.listing import files_at
from support import stored


def table(first, rows=12):
    return "x,label\n" + "".join(f"{first + n},0\n" for n in range(rows))


def test_linked_folders_are_read_once(convert, file):
    source = file("sites/oslo/rows.csv", table(0)).parent.parent
    elsewhere = file("disk/rows.csv", table(12)).parent
    (source / "bergen").symlink_to(elsewhere)
    (source / "latest").symlink_to("oslo")
    (source / "oslo" / "up").symlink_to("..")
    (elsewhere / "back").symlink_to(source)
    assert sorted(stored(convert("csv", source=source)).x.ravel()) == list(range(24))


@pytest.mark.parametrize("pattern", ["*/*.csv", "**/*.csv"])
def test_a_glob_follows_links_and_skips_hidden_files(convert, file, pattern):
    source = file(".cache/oslo/rows.csv", table(0)).parent.parent
    (source / "bergen").symlink_to(file("disk/rows.csv", table(12)).parent)
    file(".cache/.ipynb_checkpoints/rows-checkpoint.csv", table(1))
    file(".cache/oslo/~$rows.csv", table(2))
    assert sorted(stored(convert("csv", source=source / pattern)).x.ravel()) == list(range(24))


def test_a_broken_link_is_an_error_only_if_it_is_a_source(convert, file):
    source = file("a.csv", table(0)).parent
    (source / "paper.pdf").symlink_to("gone")
    assert len(stored(convert("csv", source=source)).x) == 12
    (source / "b.csv").symlink_to("gone")
    with pytest.raises(FedtfError, match=r"b.csv leads to .*gone, which does not exist"):
        convert("csv", source=source)


@pytest.mark.parametrize("names", [("a.csv", "a (1).csv"), ("train.csv", "test.csv")])
def test_a_copy_is_refused(convert, file, names):
    paths = [file(name, table(0)) for name in names]
    with pytest.raises(FedtfError, match="same content"):
        convert("csv", source=paths[0].parent)


def test_files_that_only_start_alike_are_both_read(convert, file):
    paths = [file(f"{last}.csv", table(0, 40_000) + f"{last},0\n") for last in (1, 2)]
    assert len(stored(convert("csv", source=paths[0].parent, overlap="keep")).x) == 80_002


@pytest.mark.parametrize(("kind", "content"), [("csv", table(0)), ("libsvm", "0 1:2\n")])
def test_tables_that_are_not_text_are_named(convert, file, kind, content):
    file("b.xlsx", b"PK\x03\x04\0")
    assert "Did not read b.xlsx" in str(convert(kind, source=file("a.txt", content).parent))


def test_a_glob_of_folders_reads_them_but_does_not_skip_one_among_files(convert, file):
    source = file("site_a/rows.csv", table(0)).parent.parent
    file("site_b/deep/rows.csv", table(12))
    file("other/rows.csv", table(24))
    assert sorted(stored(convert("csv", source=source / "site_*")).x.ravel()) == list(range(24))
    file("site_c.csv", table(36))
    with pytest.raises(FedtfError, match=r"both files and the folder .*site_a"):
        convert("csv", source=source / "site_*")
    file("site_b/pictures/a.png", "")
    file("site_b/pictures.csv", table(48))
    assert len(stored(convert("csv", source=source / "site_b" / "**")).x) == 24
    assert len(stored(convert("csv", source=source / "site_b" / "pic*")).x) == 12


def test_a_folder_that_may_not_be_read_is_an_error(file, monkeypatch):
    source = file("sites/a.csv", table(0)).parent
    (source / "lost+found").mkdir()
    listdir, scandir = os.listdir, os.scandir

    def refusing(look):
        def guarded(path):
            if str(path).endswith(("locked", "lost+found")):
                raise PermissionError(13, "Permission denied", str(path))
            return look(path)

        return guarded

    # Permissions themselves do not stop a test that runs as root.
    monkeypatch.setattr(os, "listdir", refusing(listdir))
    monkeypatch.setattr(os, "scandir", refusing(scandir))
    assert files_at(source) == [str(source / "a.csv")]
    file("sites/locked/b.csv", table(12))
    with pytest.raises(PermissionError, match="locked"):
        files_at(source)


def test_a_file_that_may_not_be_looked_at_is_not_called_absent(tmp_path):
    def refuse(path, **_):
        raise PermissionError(13, "Permission denied", str(path))

    with mock.patch("os.stat", refuse), pytest.raises(PermissionError, match=r"b\.csv"):
        files_at(tmp_path / "locked" / "b.csv")
