"""Which loop is taken for the steps, the kinds of step, and the flags that choose another loop."""

import contextlib
import sqlite3

import pytest
from foreign_files import write
from harness import MILLISECOND
from simulated_run import SimulatedRun

MODEL = """
        model = nn.Sequential(*[nn.Linear(f"layer_{index}", 100_000) for index in range(6)])
        optimizer = torch.optim.Adam(["adam"])
"""
TRAIN_AND_VALIDATE = (
    MODEL
    + """
        def train():
            model()
            optimizer.step()
        def validate():
            model()
            torch.item()
        gpu.launch("hold", 200 * MS)
        for epoch in range(3):
            for _ in range(10):
                train()
            for _ in range(4):
                validate()
"""
)


def line_of(command, text):
    return next(number for number, line in enumerate(command[-1].read_text().splitlines(), 1) if text in line)


@pytest.fixture
def record(kerntap, write_program):
    return lambda source, *flags: kerntap.record(write_program(source), *flags)


def test_training_and_validation_are_two_kinds(kerntap, write_program):
    command = write_program(TRAIN_AND_VALIDATE)
    trace = kerntap.record(command)
    assert trace.step_kinds == {"training": 30, "validation": 12}
    assert [row["kind"] for row in trace.rows("steps")] == (["training"] * 10 + ["validation"] * 4) * 3
    lines = {row["kind"]: row["line"] for row in trace.view("summary")["step_kinds"]}
    assert lines == {"training": line_of(command, "def train") + 1, "validation": line_of(command, "def validate") + 1}
    assert "30 steps of" in trace.stderr
    assert "12 steps of" in trace.stderr


def test_a_kind_can_be_chosen(kerntap, record):
    path = record(TRAIN_AND_VALIDATE).path
    validation = kerntap.trace(path, "--step-kind", "validation")
    assert validation.calls == {f"layer_{index}": 12 for index in range(6)}
    step = validation.view("summary")["step"]
    assert (step["kind"], step["steps"]) == ("validation", 12)
    message = kerntap.trace(path, "--step-kind", "decode").message("nothing-selected")
    assert "training, validation" in message


def test_the_exports_have_each_steps_kind(kerntap, record):
    path = record(TRAIN_AND_VALIDATE).path
    kerntap.run("export", path, "--to", "sqlite", "-o", "out.sqlite")
    database = sqlite3.connect(kerntap.folder / "out.sqlite")
    counts = dict(database.execute("SELECT kind, count(*) FROM kerntap_steps GROUP BY kind"))
    database.close()
    assert counts == {"training": 30, "validation": 12}


def test_prefill_is_told_from_decode(record, mode):
    trace = record("""
        class Embedding(nn.Linear):
            pass
        model = nn.Sequential(Embedding("embed"), *[nn.Linear(f"block_{index}", 100_000) for index in range(6)])
        for request in range(5):
            gpu.launch("mask")
            model()
            for token in range(12):
                model()
                gpu.launch("argmax")
                torch.item()
    """)
    assert trace.step_kinds == {"decode": 60, "prefill": 5}


def test_graphs_in_no_fixed_order_are_a_kind_each(record, mode):
    trace = record("""
        import random
        graphs = []
        for size in [1, 2, 4]:
            with gpu.capture() as graph:
                for kernel in ["gemm", "relu"]:
                    gpu.launch(f"{kernel}_{size}", size * 100_000, stream=1)
            graphs.append(graph)
        order = [0] * 40 + [1] * 30 + [2] * 20
        random.Random(0).shuffle(order)
        for index in order:
            gpu.replay(graphs[index])
            gpu.sync()
    """)
    assert trace.step_kinds == {"graph 1": 40, "graph 2": 30, "graph 3": 20}


def test_a_frame_on_several_streams_is_one_step(record):
    trace = record("""
        for frame in range(10):
            for stream in [1, 2, 3, 4]:
                gpu.copy(gpu.HOST_TO_DEVICE, 100_000, stream=stream)
                gpu.launch("blur", MS, stream=stream)
            gpu.sync()
    """)
    assert [row["kernels"] for row in trace.rows("steps")] == [4] * 10


def test_copies_that_take_turns_on_two_streams_do_not_join_steps(record):
    trace = record("""
        for step in range(20):
            gpu.copy(gpu.DEVICE_TO_HOST, 4, stream=1 + step % 2)
            gpu.launch("forward", MS)
            gpu.launch("update", MS)
    """)
    assert trace.step_kinds == {"loop": 20}


@pytest.mark.parametrize("then", ["model()", "pass"])
def test_uploading_weights_is_no_loop(record, then):
    trace = record(
        MODEL
        + f"""
        for _ in range(50):
            gpu.copy(gpu.HOST_TO_DEVICE, 1_000_000)
            gpu.sync()
        {then}
    """
    )
    assert trace.step_kinds == {}
    assert ("layer_5" in trace.stderr) == (then == "model()")


def test_a_recurrent_layers_time_steps_are_not_steps(record):
    trace = record("""
        class Recurrent(nn.Module):
            def __init__(self):
                super().__init__()
                self.cell, self.head = nn.Linear("cell", 100_000), nn.Linear("head")
            def forward(self):
                for _ in range(30):
                    self.cell()
                    gpu.launch("gate")
                self.head()
        model = Recurrent()
        for _ in range(6):
            model()
            torch.item()
    """)
    assert trace.step_kinds == {"inference": 6}


def test_a_sliver_after_long_pauses_is_no_kind(record):
    trace = record(
        MODEL
        + """
        metric = nn.Linear("metric", 1000)
        for epoch in range(4):
            for _ in range(10):
                model()
                optimizer.step()
            gpu.sync()
            for _ in range(3):
                time.sleep(0.01)
                metric()
                torch.item()
    """
    )
    assert trace.step_kinds == {"training": 40}


def test_a_launch_before_validation_is_no_kind_although_a_model_runs_as_often(record):
    trace = record(
        MODEL
        + """
        metrics = nn.Sequential(*[nn.Linear(f"metric_{index}", 100_000) for index in range(8)])
        def validate():
            model(), torch.item()
        for epoch in range(4):
            for _ in range(20):
                model()
                [gpu.launch(f"gradient_{index}", 100_000) for index in range(12)]
                optimizer.step()
            gpu.launch("seed"), torch.item()
            for _ in range(4):
                validate()
            metrics()
    """
    )
    assert trace.step_kinds == {"training": 80, "validation": 16, "inference": 4}


def test_a_step_of_speculative_decoding_is_no_prefill(record):
    trace = record("""
        class Embedding(nn.Linear): pass
        def language_model(name):
            return nn.Sequential(Embedding("embed"), *[nn.Linear(f"{name}_{index}", 100_000) for index in range(6)])
        draft, target = language_model("draft"), language_model("target")
        def prefill(): draft()
        def assisted_decoding():
            for _ in range(20):
                prefill(), target(), torch.item()
        assisted_decoding()
    """)
    assert trace.step_kinds == {"decode": 20}


def test_an_inner_loop_that_waits_is_part_of_a_step_with_work_of_its_own(record):
    trace = record("""
        for iteration in range(8):
            gpu.launch("distances", 8 * MS)
            gpu.launch("argmin", MS)
            for cluster in range(10):
                gpu.launch("nonzero", MS)
                torch.item()
                gpu.launch("mean", MS)
    """)
    assert trace.step_kinds == {"loop": 8}


def test_a_model_that_is_built_in_each_step(record):
    trace = record("""
        optimizer = torch.optim.Adam(["adam"])
        kept = []
        for step in range(8):
            kept.append(nn.Sequential(nn.Linear("a", 100_000), nn.Linear("b", 100_000)))
            for _ in range(3 + step % 3):
                kept[-1]()
            optimizer.step()
    """)
    assert trace.step_kinds == {"training": 8}


def test_an_autotuner_that_runs_between_steps_is_not_the_loop(record):
    trace = record(
        """
        for step in range(30):
            for kernel in ["gemm", "relu", "loss", "update", "norm"]:
                gpu.launch(kernel, 10_000)
            for candidate in range(100 if step in [0, 10] else 0):
                gpu.launch("stream_executor::gpu::RedzoneAllocatorKernelImpl", 100_000)
                gpu.launch("candidate", 100_000)
                gpu.sync()
    """,
        "--no-python",
    )
    assert trace.step_kinds == {"loop": 30}


NESTED = """
        gpu.launch("hold", 200 * MS)
        for image in range(4):
            gpu.launch("encode", MS)
            for _ in range(5):
                gpu.launch("denoise", MS)
                gpu.launch("schedule", MS)
"""


def test_a_line_or_a_kernel_chooses_the_loop(kerntap, write_program):
    command = write_program(NESTED)
    path = kerntap.record(command).path

    def steps(*flags):
        step = kerntap.trace(path, *flags).view("summary")["step"]
        return step["steps"], step["wall_ns"] / MILLISECOND

    assert (
        steps("--step-kernel", "encode") == steps("--step-at", f"train.py:{line_of(command, 'for image')}") == (4, 11)
    )
    assert steps("--step-kernel", "denoise") == steps("--step-at", f"train.py:{line_of(command, 'sched')}") == (20, 2)


def test_no_steps_reports_on_the_whole_run(kerntap, record):
    trace = kerntap.trace(record(NESTED).path, "--no-steps")
    assert trace.view("summary")["step"] is None
    assert "hold" in trace.render("summary", "text")


@pytest.mark.parametrize(("flag", "value"), [("--step-at", "other.py:3"), ("--step-kernel", "absent")])
def test_a_loop_that_does_not_exist_gets_a_note(kerntap, record, flag, value):
    assert value in kerntap.trace(record(NESTED).path, flag, value).message("no-steps")


def test_a_malformed_line_is_refused(kerntap, record):
    assert "FILE:LINE" in kerntap.run("report", record(NESTED).path, "--step-at", "train.py", status=2).stderr


def test_a_first_call_through_a_compilers_frames_is_a_step(record):
    trace = record("""
        library = {"gpu": gpu}
        text = "def slow(): gpu.launch('a'); gpu.launch('b')\\ndef fast(): gpu.launch('a'); gpu.launch('b')"
        exec(compile(text, "/venv/site-packages/jit/api.py", "exec"), library)
        for step in range(30):
            library["fast" if step else "slow"]()
    """)
    assert trace.step_kinds == {"loop": 30}


def jitted_call(run, name, is_first):
    """JAX makes a function's first call from Python, and the later ones from C++."""
    with run.library("jax/_src/pjit.py") if is_first else contextlib.nullcontext():
        for kernel in ["before", *["cell", "carry"] * 20, "after"]:
            run.launch(f"{name}_{kernel}", 100)


def test_a_scan_in_the_first_call_of_a_jitted_function_is_no_loop_of_its_own(kerntap):
    run = SimulatedRun()
    with run.line(1):
        jitted_call(run, "score", True)
    for step in range(5):
        with run.line(2):
            jitted_call(run, "train", step == 0)
        run.think(10)
    assert write(kerntap, run.trace()).step_kinds == {"loop": 5}


@pytest.mark.parametrize(("epochs", "is_tuned"), [(1, False), (1, True), (3, False)])
def test_a_native_loop_is_found_although_its_last_batch_has_other_kernels(kerntap, epochs, is_tuned):
    run = SimulatedRun()
    for line, name, sizes in [(2, "train", [128] * 30), (5, "evaluate", [0] * is_tuned + [128] * 19 + [64])] * epochs:
        for size in sizes:
            with run.line(line):
                for number in range(6):
                    run.launch(f"{name}_gemm_{number}_{size}", 300)
            run.think(10)
    assert write(kerntap, run.trace()).step_kinds == {"loop": 30 * epochs, "loop #2": 19 * epochs}


def test_validation_is_not_named_after_a_function_that_training_calls_too(record):
    trace = record("""
        class Embedding(nn.Linear): pass
        encoder = nn.Sequential(Embedding("embed"), *[nn.Linear(f"encode_{index}", 100_000) for index in range(6)])
        decoder = nn.Sequential(*[nn.Linear(f"decode_{index}", 100_000) for index in range(6)])
        optimizer = torch.optim.Adam([f"adam_{index}" for index in range(26)])
        def decode(): decoder()
        def train():
            for _ in range(20):
                encoder(), decode(), optimizer.step()
        def validate():
            for _ in range(6):
                encoder(), decode(), torch.item()
        for _ in range(3):
            train(), validate()
    """)
    assert trace.step_kinds == {"training": 60, "validation": 18}


def test_a_loop_in_a_method_that_runs_no_layer_is_part_of_the_step(record):
    trace = record("""
        class Decoder(nn.Sequential):
            def generate(self):
                for token in range(20):
                    self()
                    for layer in range(8):
                        gpu.launch("reorder_keys", 50_000)
                        gpu.launch("reorder_values", 50_000)
                    torch.item()
        Decoder(*[nn.Linear(f"block_{index}", 200_000) for index in range(6)]).generate()
    """)
    assert list(trace.step_kinds.values()) == [20]


def test_a_second_optimizer_that_steps_once_per_epoch_does_not_make_epochs_the_steps(record):
    trace = record(
        MODEL
        + """
        weights = torch.optim.Adam(["update_weights"])
        for epoch in range(4):
            for _ in range(12):
                model()
                optimizer.step()
            gpu.launch("score")
            weights.step()
    """
    )
    assert next(iter(trace.step_kinds.values())) == 48


def test_the_updates_after_the_last_whole_step_are_no_kind(record):
    trace = record(
        MODEL
        + """
        generator, other = nn.Linear("generate", 500_000), torch.optim.Adam(["update_generator"])
        for batch in range(50):
            model()
            optimizer.step()
            if batch % 5 == 0:
                generator()
                other.step()
    """
    )
    assert trace.step_kinds == {"training": 10}


def test_a_kind_is_not_named_after_one_unusual_step(record):
    trace = record("""
        class Embedding(nn.Linear):
            pass
        model = nn.Sequential(Embedding("embed"), *[nn.Linear(f"block_{index}", 100_000) for index in range(6)])
        def run():
            model()
            torch.item()
        def prefill():
            run()
        def generate():
            prefill()
            for token in range(9):
                run()
        for request in range(4):
            generate()
    """)
    assert trace.step_kinds == {"decode": 40}


def test_sampling_finds_validation_whose_first_launches_look_like_trainings(record):
    trace = record(
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.embed = nn.Sequential(*[nn.Linear(f"embed_{index}", 100_000) for index in range(6)])
                self.body = nn.Sequential(*[nn.Linear(f"layer_{index}", 100_000) for index in range(30)])
            def forward(self, training):
                self.embed()
                if training:
                    gpu.launch("dropout")
                self.body()
        model, optimizer = Net(), torch.optim.Adam(["adam"])
        for epoch in range(8):
            for _ in range(40):
                model(True)
                [gpu.launch(f"gradient_{index}", 100_000) for index in range(40)]
                optimizer.step()
            for _ in range(6):
                model(False)
                gpu.launch("argmax")
                torch.item()
    """,
        "--mode",
        "sample",
    )
    assert trace.step_kinds == {"training": 320, "validation": 48}
