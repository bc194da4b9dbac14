"""Reads a store as an outsider would: the Parquet files that its index entries name."""

import pyarrow as pa
import pyarrow.parquet as pq

from actionrec.fs import files


def stored_rows(workspace):
    """Every committed (table, source, step, data), sorted, with any repeats left in."""
    listed, rows = {file.uri for file in files.list_files(f"{workspace}/store")}, []
    for uri in listed:
        table, _, name = uri.removesuffix(".parquet").partition("/shards/")
        if f"{table}/index/{name}.json" in listed:
            shard = pq.read_table(pa.BufferReader(files.read_bytes(uri)), page_checksum_verification=True)
            kind = table.rpartition("/")[2]
            rows += [(kind, row["source"], row["step"], row["data"]) for row in shard.to_pylist()]
    return sorted(rows)
