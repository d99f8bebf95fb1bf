"""Loads OpenSearch with its own client's parallel_bulk: bulk_script.py INPUT URL INDEX"""

import sys

import orjson
from opensearchpy import OpenSearch
from opensearchpy.helpers import parallel_bulk


def main(source: str, url: str, index: str) -> None:
    client = OpenSearch(url, timeout=120)
    with open(source, "rb") as lines:
        documents = map(orjson.loads, lines)
        actions = ({"_index": index, "_id": document["id"], "_source": document} for document in documents)
        for _ in parallel_bulk(client, actions):
            pass
    client.indices.refresh(index=index)


if __name__ == "__main__":
    main(*sys.argv[1:])
