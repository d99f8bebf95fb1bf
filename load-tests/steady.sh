#!/bin/sh
# Runs the tests again and again, with several for each core at once: load-tests/steady.sh [ROUNDS]
set -eu
cd "$(dirname "$0")/.."
for round in $(seq "${1:-20}"); do
  echo "round $round"
  cargo test --workspace --quiet -- --test-threads $(($(nproc) * 4))
done
