#!/usr/bin/env bash
# A run follows a name that at first has no address, and whose servers then join and leave:
# dns.sh PATH_TO_CHUNKRELAY. The system's resolver reads a hosts file of this script's own.
set -euo pipefail
source "$(dirname "$0")/scratch.sh"

name_has() { printf '%s workers.test\n' "$@" >hosts; }
touch hosts
mount --bind hosts /etc/hosts
export CHUNKRELAY_TOKEN=dns-test
for host in 2 3 4; do start_worker "127.0.0.$host:7401"; done
seq 8000 >in
timeout 120 chunkrelay run in -o out --chunk-records 10 --server dns+http://workers.test:7401 2>log &
run=$!
started+=("$run")

wait_until grep -q "server 1 is down" log
name_has 127.0.0.2 127.0.0.3
wait_until grep -q "server 3 has joined" log
name_has 127.0.0.3 127.0.0.4
wait_until grep -q "server 2 has left" log
sleep 1
chunks_when_drained=$(wc -l <127.0.0.2:7401)

wait "$run" || fail "the run failed"
cmp in out || fail "the output is wrong"
[[ $(wc -l <127.0.0.2:7401) == "$chunks_when_drained" ]] || fail "a server got work after it had left"
[[ -s 127.0.0.4:7401 ]] || fail "the server that joined got no work"
! grep -q "failed on" log || fail "the leaver's chunks were not drained"
echo "dns: the output is right, a server joined, and one drained and left"
