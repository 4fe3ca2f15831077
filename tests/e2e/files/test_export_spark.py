"""The documented Spark query, on a made-up fleet."""

import shutil

from consumers import documented, write_kineto
from harness import need
from toolchain import ROOT

SPARK = ROOT / "target/venv/spark"
HOSTS, RANKS_PER_HOST, STEPS, SLOW_RANK = 8, 8, 10, 37


def test_the_documented_query_finds_the_slow_rank_of_64(kerntap, monkeypatch):
    need(SPARK.is_dir() and shutil.which("java"), "PySpark and Java")
    for host in range(HOSTS):
        files = []
        for rank in range(host * RANKS_PER_HOST, (host + 1) * RANKS_PER_HOST):
            gemm = 900 if rank == SLOW_RANK else 500 + rank
            step = [("gemm", 0, gemm), ("relu", gemm, 20), ("ncclDevKernel_AllReduce", gemm + 20, 970 - gemm)]
            kernels = [(name, 1000 * number + start, time) for number in range(STEPS) for name, start, time in step]
            fields = {"host_name": f"node{host}", "distributedInfo": {"rank": rank}}
            files.append(write_kineto(kerntap.folder / f"{rank}.json", kernels, **fields))
        kerntap.run("export", *files, "--to", "parquet", "-o", "fleet", "--append")

    monkeypatch.chdir(kerntap.folder)
    monkeypatch.syspath_prepend(SPARK)
    monkeypatch.setenv("SPARK_HOME", str(SPARK / "pyspark"))
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    # The query is over before Java's optimizing compiler pays for itself.
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
    names = {}
    exec(documented("python", "SparkSession"), names)
    try:
        rows = [tuple(row) for row in names["by_rank"].collect()]
        tables = {
            table.name: names["spark"].read.parquet(str(table)).collect()
            for table in (kerntap.folder / "fleet").iterdir()
        }
    finally:
        names["spark"].stop()

    def row(rank, gemm):
        return (f"node{rank // RANKS_PER_HOST}", rank, 2 * STEPS, STEPS * (gemm + 20) * 1000)

    assert rows == [row(SLOW_RANK, 900)] + [row(rank, 500 + rank) for rank in reversed(range(64)) if rank != SLOW_RANK]
    assert sum(process.kernels for process in tables["processes"]) == len(tables["launches"]) == 64 * 3 * STEPS
