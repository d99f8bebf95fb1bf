# For scripts that take PATH_TO_CHUNKRELAY: moves into a network of loopback alone and a scratch
# folder, and ends the processes in `started` on the way out. Needs root and iproute2.
if [[ -z ${IS_ISOLATED:-} ]]; then
  exec env -u http_proxy -u HTTP_PROXY -u all_proxy -u ALL_PROXY IS_ISOLATED=1 unshare --net --mount --uts "$0" "$@"
fi
ip link set lo up
hostname localhost
root=$(realpath "$(dirname "$0")/..")
PATH=$(dirname "$(realpath "$1")"):$PATH
folder=$(mktemp -d)
started=()
trap 'kill "${started[@]}" 2>/dev/null || true; wait; rm -rf "$folder"' EXIT
cd "$folder"
touch log

fail() { cat log >&2; echo "$(basename "$0"): $1" >&2; exit 1; }

wait_until() {
  for _ in $(seq 1200); do
    "$@" && return
    sleep 0.05
  done
  fail "gave up waiting until: $*"
}

# A slow worker at ADDRESS, which adds a line to the file of that name for each chunk.
start_worker() {
  chunkrelay worker -q --listen "$1" --slots 1 --exec "echo >>$1; sleep 0.02; cat" &
  started+=($!)
}
