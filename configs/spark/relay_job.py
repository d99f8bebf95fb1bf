"""Pipes each partition of some JSON Lines through `chunkrelay run`.

    spark-submit relay_job.py INPUT OUTPUT_FOLDER SERVER_URL...

The driver's PATH and CHUNKRELAY_* variables are passed on, and every executor needs `chunkrelay` on
that PATH. A partition with rejects fails the job, after printing them in its executor's log, so that
no record goes missing unnoticed.
"""

import os
import shlex
import sys

from pyspark.sql import SparkSession


def main(source: str, target: str, servers: list[str]) -> None:
    command = ["chunkrelay", "run", *(f"--server={url}" for url in servers)]
    # `pipe` gives its command no variable but these.
    variables = {name: value for name, value in os.environ.items() if name.startswith("CHUNKRELAY_") or name == "PATH"}
    with SparkSession.builder.appName("chunkrelay").getOrCreate() as spark:
        records = spark.sparkContext.textFile(source)
        records.pipe(shlex.join(command), variables, checkCode=True).saveAsTextFile(target)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2], sys.argv[3:])
