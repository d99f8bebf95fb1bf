#!/usr/bin/env bash
# Runs configs/spark/relay_job.py in local mode, and kills a worker on the way:
# spark.sh PATH_TO_CHUNKRELAY. Needs Java, and pyspark's spark-submit on the PATH.
set -euo pipefail
source "$(dirname "$0")/scratch.sh"

for port in 7401 7402 7403; do start_worker "127.0.0.1:$port"; done
seq 20000 | sed 's/.*/{"id":&,"name":"Žofie"}/' >in
CHUNKRELAY_CHUNK_RECORDS=50 SPARK_LOCAL_IP=127.0.0.1 timeout 180 spark-submit --master 'local[2]' \
  --conf spark.ui.enabled=false "$root/configs/spark/relay_job.py" in out http://127.0.0.1:740{1,2,3} 2>log &
job=$!
started+=("$job")

wait_until test -s 127.0.0.1:7402
kill -KILL "${started[1]}"
wait "$job" || fail "the job failed"
cat out/part-* | cmp - in || fail "the output is wrong"
grep -q "failed on server 2" log || fail "the kill was never noticed"
echo "spark: the output of $(ls out/part-* | wc -l) partitions is right, with a worker killed"
