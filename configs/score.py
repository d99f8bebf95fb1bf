#!/usr/bin/env python3
"""A stand-in for a model: it adds a score to each record, a line out for each line in."""

import json
import sys

for line in sys.stdin:
    record = json.loads(line)
    record["score"] = len(record.get("title", "")) / 100
    print(json.dumps(record), flush=True)
