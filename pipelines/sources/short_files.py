"""Reads a run of short text files as one block, since each block has costs of its own."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple

from fedtf.pipelines.sources import base
from fedtf.pipelines.sources.base import Block, Part
from fedtf.pipelines.sources.text import Chunk, Format, TextFile
from fedtf.records import storage


class Text(NamedTuple):
    split: str
    form: Format
    file: TextFile
    skip_lines: int


def parts_of(texts: Iterable[Text]) -> list[Part]:
    parts = []
    for (split, form, is_short), alike in groupby(
        texts, lambda text: (text.split, text.form, text.file.is_short)
    ):
        if is_short:
            parts += [Part(split, partial(_read, form, run)) for run in _runs(alike)]
        else:
            parts += [text.file.part(split, form, text.skip_lines) for text in alike]
    return parts


def _runs(texts: Iterable[Text]) -> Iterator[list[Text]]:
    """A quarter of a block each, so that a few megabytes already keep several workers busy."""
    return base.batched_by_size(
        ((text._replace(file=replace(text.file, head="")), len(text.file.head)) for text in texts),
        base.BLOCK_BYTES // 4,
    )


def _read(form: Format, run: list[Text], _: int) -> Iterator[Block]:
    def chunks(text: Text) -> list[Chunk]:
        return list(text.file.chunks(text.skip_lines))

    found = list(chain.from_iterable(storage.each(run[0].file.file.url, chunks, run)))
    return form.parse(*found) if found else iter(())
