"""Cuts one client's dataset out of a whole one."""

from fedtf.errors import FedtfError
from fedtf.records import storage, writer
from fedtf.records.dataset import StoredDataset
from fedtf.records.publish import building
from fedtf.records.summary import Summary


def export(
    dataset: storage.Location, client: int | str, out: storage.Location, overwrite: bool = False
) -> Summary:
    """Writes a site's dataset: its rows, the schema, and the pooled mean and deviation.

    The client, given by id or name, keeps its id. The recipe is left out, since its options can
    give the other clients' sizes away.
    """
    stored = StoredDataset(dataset)
    stored.check_is_not(out)
    whole, index = stored.manifest, stored.client_index(client)
    if not any(split.client_sizes[index] for split in stored.splits.values()):
        raise FedtfError(f"Client {client!r} has no rows to export.")
    own = slice(index, index + 1)
    splits = {}
    with building(out, overwrite) as build:
        for name, split in stored.splits.items():
            start, stop = split.client_starts[index : index + 2]
            files = split.files_between(start, stop)
            written = [
                writer.write_file(
                    build.folder,
                    writer.file_name(whole.name, name, place, len(files)),
                    whole.schema,
                    split.read_between(file, start, stop),
                )
                for place, file in enumerate(files)
            ]
            splits[name] = writer.WrittenSplit(
                written, split.client_sizes[own], split.label_counts[own]
            )
        writer.finish(
            build.folder,
            name=whole.name,
            recipe={"exported": True, **whole.lasting_recipe},
            schema=whole.schema,
            splits=splits,
            client_names=whole.client_names and whole.client_names[own],
            first_client=whole.first_client + index,
            pooled=whole.pooled,
        )
        return Summary.of(build.folder, storage.as_path(out))
