"""Reads back what an offline W&B run logged."""

import json
import struct

from wandb.proto.wandb_internal_pb2 import Record

HEADER, BLOCK = 7, 32768  # A LevelDB log: blocks of records, which are cut into pieces where they cross a block.
WHOLE, LAST_PIECE = 1, 4


def records(path):
    data, position, pieces = path.read_bytes(), HEADER, b""
    while position + HEADER <= len(data):
        if 0 < (padding := -position % BLOCK) < HEADER:
            position += padding
            continue
        _, size, kind = struct.unpack_from("<IHB", data, position)
        position += HEADER + size
        pieces += data[position - size : position]
        if kind in (WHOLE, LAST_PIECE) and position <= len(data):
            yield Record.FromString(pieces)
            pieces = b""


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def history(path):
    return [as_dict(record.history.item) for record in records(path) if record.HasField("history")]


def run_record(path):
    return next(record.run for record in records(path) if record.HasField("run"))


def attempts(run_dir):
    return sorted(run_dir.glob("wandb/offline-run-*/*.wandb"))


def artifact_types(path):
    return {record.artifact.type for record in records(path) if record.HasField("artifact")}
