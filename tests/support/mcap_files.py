"""Episode files that the `mcap` library writes and indexes, independently of rtcore's reader."""

from io import BytesIO
from itertools import batched

import msgspec
from mcap.reader import make_reader
from mcap.writer import Writer

from rtcore import records
from rtcore.episode.mark import reserve_mark

TOPIC_BY_TYPE = {kind: topic for topic, kind in records.TOPICS.items()}


def encode_episode(episode_records, records_per_chunk, **writer_options):
    """The header has a chunk of its own, as in a recorded episode."""
    writer = Writer(file := BytesIO(), **writer_options)
    writer.start(library="rtcore")
    reserve_mark(writer)
    channel_ids = {kind: writer.register_channel(t, "json", 0) for kind, t in TOPIC_BY_TYPE.items()}
    header, *rest = episode_records
    for batch in [[header], *batched(rest, records_per_chunk, strict=False)]:
        for record in batch:
            time_ns = round(record.time_s * 1e9)
            writer.add_message(channel_ids[type(record)], time_ns, msgspec.json.encode(record), 0)
        writer.flush()
    writer.finish()
    return file.getvalue()


def get_chunk_ranges(data):
    indexes = make_reader(BytesIO(data)).get_summary().chunk_indexes
    return [slice(i.chunk_start_offset, i.chunk_start_offset + i.chunk_length) for i in indexes]
