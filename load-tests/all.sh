#!/bin/sh
# Times every feature, through each interface, beside its peer: load-tests/all.sh PATH_TO_CHUNKRELAY
# It takes 20 to 40 minutes. docs/performance.md has the set-up, and the benchmarks that need services.
set -eu
product=${1:?name the release build of chunkrelay}
export PEERS_PYTHON="${PEERS_PYTHON:-target/peers/bin/python}"

benchmark() {
  script=$1
  shift
  printf '\n== %s\n' "$script"
  "$PEERS_PYTHON" "$(dirname "$0")/race/$script" "$@"
}

benchmark race.py --product "$product" --runners product,asyncio --workloads bulk --runs 21
benchmark race.py --product "$product" --runners product,asyncio --workloads small-chunks,tiny
benchmark race.py --product "$product" --runners product --workloads bulk-x10,kill,freeze,uneven,busy,oom,poison,poison-x10
benchmark formats.py "$product"
benchmark survey.py "$product"
benchmark tuning.py "$product"
benchmark fleet.py "$product"
benchmark distribution.py "$product" hash clients
benchmark consolidation.py "$product"
benchmark tracking.py "$product" overhead sqlite
