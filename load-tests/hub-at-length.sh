#!/usr/bin/env bash
# The hub's seeded tests at full size: 500 kills, 300 random graphs, a 2 GB backlog, and 100,000
# documents that share a neighbour.
set -euo pipefail
cd "$(dirname "$0")/.."

export HUB_KILLS=${HUB_KILLS:-500} HUB_GRAPHS=${HUB_GRAPHS:-300} HUB_BACKLOG_MB=2000 HUB_FAN_OUT=100000
cargo test --test program -- --nocapture hub::model hub::graphs a_mirror_that_is_down a_neighbour_of_very_many
