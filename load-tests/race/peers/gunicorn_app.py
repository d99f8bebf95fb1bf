"""A worker for gunicorn, with no framework, that adds one to each record's `id`."""

from collections.abc import Callable
from typing import Any

import orjson


def app(request: dict[str, Any], start: Callable[[str, list[tuple[str, str]]], object]) -> list[bytes]:
    records = map(orjson.loads, request["wsgi.input"].read().splitlines())
    body = b"".join([orjson.dumps(each | {"id": each["id"] + 1}, option=orjson.OPT_APPEND_NEWLINE) for each in records])
    start("200 OK", [("content-length", str(len(body)))])
    return [body]
