#!/usr/bin/env bash
# A real partition: partition.sh PATH_TO_CHUNKRELAY. Needs root, iproute2 and nftables.
#
# The run and two workers each get a network namespace. Mid-run, all packets to and from server 1
# are dropped, with no reset, and later let through again. The output must equal the input, work
# must go on meanwhile, and server 1 must rejoin.
set -euo pipefail
program=$(realpath "$1")
name=chunkrelay-$$
folder=$(mktemp -d)
started=()

clean_up() {
  kill "${started[@]}" 2>/dev/null || true
  wait
  for host in run 1 2; do ip netns delete "$name-$host" 2>/dev/null || true; done
  rm -rf "$folder"
}
trap clean_up EXIT
fail() { cat log >&2; echo "partition: $1" >&2; exit 1; }
written() { wc -l <out.partial; }

cd "$folder"
export CHUNKRELAY_TOKEN=partition-test
ip netns add "$name-run"
for host in 1 2; do
  ip netns add "$name-$host"
  ip link add "to$host" netns "$name-run" type veth peer name home netns "$name-$host"
  ip -n "$name-run" address add "192.0.2.$((host * 4 + 1))/30" dev "to$host"
  ip -n "$name-$host" address add "192.0.2.$((host * 4 + 2))/30" dev home
  ip -n "$name-run" link set "to$host" up
  ip -n "$name-$host" link set home up
  ip netns exec "$name-$host" "$program" worker -q --listen "192.0.2.$((host * 4 + 2)):7401" --slots 1 \
    --exec "echo >>chunks-$host; sleep 0.02; cat" &
  started+=($!)
done

seq 8000 >in
ip netns exec "$name-run" env -u http_proxy -u HTTP_PROXY -u all_proxy -u ALL_PROXY timeout 120 "$program" run in -o out \
  --chunk-records 10 --server http://192.0.2.6:7401 http://192.0.2.10:7401 2>log &
run=$!
started+=("$run")

sleep 2
ip netns exec "$name-1" nft -f - <<'RULES'
table inet partition {
  chain arriving { type filter hook input priority 0; policy drop; }
  chain leaving { type filter hook output priority 0; policy drop; }
}
RULES
sleep 0.2
before=$(written)
sleep 4
[[ $(written) -gt $((before + 500)) ]] || fail "the partition held the run up"
chunks_when_healed=$(wc -l <chunks-1)
ip netns exec "$name-1" nft delete table inet partition

wait "$run" || fail "the run failed"
cmp in out || fail "the output is wrong"
grep -q "overdue on server 1" log || fail "the partition was never noticed"
[[ $(wc -l <chunks-1) -gt $((chunks_when_healed + 10)) ]] || fail "server 1 did not rejoin"
echo "partition: the output is right, work went on, and server 1 rejoined"
