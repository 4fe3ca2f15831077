"""Ranks: where they come from, sharing a folder, and NCCL's waits in public traces."""

import gzip
import json

import pytest
from foreign_files import event, launch, public, torch_trace, training_step, write
from harness import TEN_KERNELS, python, wait_until


def test_ranks_come_from_torchrun_slurm_and_mpi(kerntap):
    (kerntap.folder / "traces").mkdir()
    launchers = [{"RANK": 0, "SLURM_PROCID": 9}, {"SLURM_PROCID": 1}, {"OMPI_COMM_WORLD_RANK": 2}, {"PMI_RANK": 3}]
    for run in [kerntap.start("-o", "traces/%h-%p.ktap", *TEN_KERNELS, env=env) for env in launchers]:
        run.finish()
    rows = kerntap.trace("traces").rows("ranks")
    assert [(row["rank"], row["wait_ns"], row["straggler"]) for row in rows] == [
        (rank, None, None) for rank in range(4)
    ]


@pytest.mark.parametrize("flags", [[], ["-f"]])
def test_launchers_that_write_one_name_all_keep_their_traces(kerntap, flags):
    (kerntap.folder / "traces").mkdir()
    if flags:
        (kerntap.folder / "traces" / "job.ktap").write_text("an earlier run")
    program = python("""
        gpu.launch("kernel")
        print("ready", flush=True)
        while not os.path.exists("end"):
            time.sleep(0.001)
    """)
    runs = [kerntap.start("-o", "traces/job.ktap", *flags, *program, env={"RANK": rank}) for rank in range(6)]
    wait_until(lambda: all(run.stdout for run in runs))
    (kerntap.folder / "end").touch()
    assert sum("so this trace was saved as" in run.finish().stderr for run in runs) == 5
    assert len(list((kerntap.folder / "traces").iterdir())) == 6
    assert [row["rank"] for row in kerntap.trace("traces").rows("ranks")] == list(range(6))


def write_ranks(kerntap, devices):
    """Files of torch.profiler's that name no host, one for each rank."""
    for rank, device in enumerate(devices):
        events = [entry for step in range(2, 6) for entry in training_step(step)]
        for entry in events:
            entry["args"] |= {"device": device} if "device" in entry["args"] else {}
        trace = torch_trace(events, rank)
        del trace["host_name"]
        write(kerntap, trace, f"traces/{rank}.json")
    return kerntap.trace("traces")


def test_a_filter_on_one_gpu_leaves_the_other_ranks_their_times(kerntap):
    trace = write_ranks(kerntap, [0, 1])

    def ranks(*options):
        return trace.render("summary", "text", *options).partition("Step  Compute")[2].splitlines()[:3]

    assert len(ranks()) == 3
    assert ranks("--device", "0") == ranks()


def test_ranks_of_unknown_hosts_do_not_share_a_gpu_in_an_export(kerntap):
    write_ranks(kerntap, [0, 0])
    kerntap.run("export", "traces", "--to", "chrome", "-o", "out.json")
    events = json.loads((kerntap.folder / "out.json").read_text())["traceEvents"]
    gpus = [event["pid"] for event in events if event["name"] == "forward_kernel"]
    assert gpus == [0] * 4 + [1] * 4


def test_all_of_nccls_time_in_the_public_traces_is_waiting_transfer_or_unpaired(kerntap):
    def collectives(path):
        events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
        return [e for e in events if e.get("cat", "").lower() == "kernel" and e["name"].startswith("nccl")]

    paths = [public(f"hta/rank-{rank}.json.gz") for rank in (0, 1)]
    rows = kerntap.trace(*paths).rows("ranks")
    for row, path in zip(rows, paths, strict=True):
        whole = row["steps"] * (row["wait_ns"] + row["transfer_ns"] + row["unpaired_ns"])
        assert whole == pytest.approx(1000 * sum(event["dur"] for event in collectives(path)), rel=1e-3)
    # Rank 1 computes for longer, and rank 0 waits for it.
    assert rows[0]["wait_ns"] > 10 * rows[1]["wait_ns"]
    assert rows[0]["transfer_ns"] == rows[1]["transfer_ns"]


@pytest.mark.parametrize("name", ["void sglang::cross_device_reduce_2stage<float, 2>(int)", "deep_ep::internode::f()"])
def test_a_late_rank_shows_in_collectives_other_than_nccls(kerntap, name):
    for rank, compute in enumerate([300, 700]):
        events = []
        for step in range(8):
            at = 1000 * step
            events.append(event("user_annotation", f"ProfilerStep#{step}", at, 1000))
            events += launch("compute", at + 1, 2 * step + 1, duration=compute)
            events += launch(name, at + 1 + compute, 2 * step + 2, duration=800 - compute)
        write(kerntap, torch_trace(events, rank), f"job/{rank}.json")
    rows = kerntap.trace("job").rows("ranks")
    assert [(row["late_ns"], row["transfer_ns"]) for row in rows] == [(0, 100_000), (400_000, 100_000)]


def two_workers(prepare, collective="gpu.launch('ncclDevKernel_AllReduce', 1000)"):
    """A command that forks two workers, which run `prepare` with their `index`, and prints their pids."""
    return python(f"""
        import multiprocessing
        together = multiprocessing.Barrier(2)
        def work(index):
            {prepare}
            gpu.launch("compute")
            together.wait()
            {collective}
            gpu.sync()
        context = multiprocessing.get_context("fork")
        workers = [context.Process(target=work, args=(index,)) for index in range(2)]
        for worker in workers:
            worker.start()
            print(worker.pid, flush=True)
    """)


@pytest.mark.parametrize(
    ("command", "ranks"),
    [
        (two_workers("os.environ['LOCAL_RANK'] = str(1 - index)"), [7, 6]),
        (two_workers("os.environ.update({'LOCAL_RANK': '1'} if index else {})", "pass"), [6, 7]),
        (two_workers("pass"), [6, 7]),
        (two_workers("gpu.set_device(1 - index)", "pass"), [7, 6]),
        (two_workers("pass", "pass"), [3, 3]),
    ],
    ids=["local-rank", "lightning", "collectives", "own-gpus", "helpers"],
)
def test_ranks_that_one_slurm_task_starts(kerntap, command, ranks):
    trace = kerntap.record(command, env={"SLURM_PROCID": 3, "FAKE_CUDA_DEVICES": 2})
    by_pid = {row["pid"]: row["rank"] for row in trace.view("summary")["processes"]}
    assert [by_pid[int(pid)] for pid in trace.stdout.split()] == ranks


def test_programs_that_a_task_runs_in_turn_keep_its_rank(kerntap):
    program = python("gpu.launch('ncclDevKernel_AllReduce'); gpu.sync()")
    trace = kerntap.record(["sh", "-c", '"$@"; "$@"', "sh", *program], env={"SLURM_PROCID": 3})
    assert [row["rank"] for row in trace.view("summary")["processes"]] == [3, 3]
