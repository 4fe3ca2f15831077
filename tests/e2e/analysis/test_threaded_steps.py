"""The steps of programs in which several threads launch at the same time."""

import pytest

SERVER = """
        import threading
        class Block(nn.Module):
            def forward(self):
                for kernel in ["convert", "convolve", "convert_back"]:
                    gpu.launch(kernel, 20_000)
                    time.sleep(0.0001)
        model = nn.Sequential(*[Block() for _ in range(8)])
        def serve(requests):
            for _ in range(requests):
                model()
                gpu.launch("top_k", 10_000)
                torch.item()
        def run(threads, requests):
            threads = [threading.Thread(target=serve, args=[requests]) for _ in range(threads)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
"""


@pytest.mark.parametrize("workers", ["run(4, 15)", "[run(4, 1) for _ in range(15)]"], ids=["pool", "thread-each"])
def test_threads_that_serve_at_once_have_one_step_for_each_request(kerntap, write_program, mode, workers):
    trace = kerntap.record(write_program(f"{SERVER}        {workers}"))
    assert trace.step_kinds == {"inference": 60}
    assert trace.view("summary")["step_kinds"][0]["concurrent"]
    assert "Several threads run these steps at once, so this is not a latency. On average, one" in trace.stderr
    counts = [row["kernels"] for row in trace.rows("steps")]
    assert sum(counts) == trace.totals["kernels"] == 60 * 25
    assert max(counts) < 2 * 25


def test_threads_with_a_copy_of_the_model_each_run_one_loop(kerntap, write_program):
    own_copy = "            model = nn.Sequential(*[Block() for _ in range(8)])\n"
    source = SERVER.replace("def serve(requests):\n", f"def serve(requests):\n{own_copy}")
    assert kerntap.record(write_program(f"{source}        run(3, 20)")).step_kinds == {"inference": 60}


@pytest.mark.parametrize("classes", ["Net Net", "Big Small"])
def test_one_worker_function_with_two_models_is_two_loops(kerntap, write_program, classes):
    trace = kerntap.record(
        write_program(f"""{SERVER}
        def work(model, requests):
            for _ in range(requests):
                model(), torch.item()
        classes = {{name: type(name, (nn.Sequential,), {{}}) for name in {classes.split()}}}
        threads = [
            threading.Thread(target=work, args=[classes[name](*[Block() for _ in range(blocks)]), requests])
            for name, blocks, requests in zip({classes.split()}, [24, 8], [20, 60])
        ]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    """)
    )
    (kind,) = trace.view("summary")["step_kinds"]
    # The two loops take equally long, so either can give the steps.
    assert (kind["steps"], kind["concurrent"]) in [(20, False), (60, False)]


def test_threads_that_each_run_a_batchs_part_on_their_own_gpu_make_one_step(kerntap, write_program):
    program = write_program(f"""{SERVER}
        replicas = [nn.Sequential(*[Block() for _ in range(8)]) for _ in range(2)]
        def apply(device):
            gpu.set_device(device), replicas[device]()
        for _ in range(20):
            threads = [threading.Thread(target=apply, args=[device]) for device in range(2)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
            gpu.launch("gather", 10_000), torch.item()
    """)
    (kind,) = kerntap.record(program, env={"FAKE_CUDA_DEVICES": 2}).view("summary")["step_kinds"]
    assert (kind["steps"], kind["concurrent"]) == (20, False)


def test_threads_that_train_are_not_told_to_batch_their_inputs(kerntap, write_program):
    trace = kerntap.record(
        write_program(f"""{SERVER}
        def trial():
            model, optimizer = nn.Sequential(*[Block() for _ in range(8)]), torch.optim.Adam(["adam"])
            for _ in range(20):
                together.wait(), model(), optimizer.step()
        together = threading.Barrier(3)
        threads = [threading.Thread(target=trial) for _ in range(3)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    """)
    )
    assert trace.step_kinds == {"training": 60}
    assert not [row for row in trace.rows("advice") if "Batch the threads" in row["action"]]


def test_a_graph_that_was_warmed_up_on_another_thread_is_not_concurrent(kerntap, write_program):
    program = write_program("""
        import threading
        with gpu.capture(1) as graph:
            gpu.launch("node", 100_000, 10, stream=1)
        def infer(count):
            for _ in range(count):
                gpu.replay(graph, 1), gpu.sync(1)
        infer(1)
        worker = threading.Thread(target=infer, args=[30])
        worker.start(), worker.join()
    """)
    (kind,) = kerntap.record(program).view("summary")["step_kinds"]
    assert (kind["steps"], kind["concurrent"]) == (31, False)


def test_a_graph_is_no_part_of_the_step_of_another_threads_graph(kerntap, write_program):
    program = write_program("""
        import threading
        def replay(graph, stream, count):
            for _ in range(count):
                gpu.replay(graph, stream), gpu.sync(stream)
        threads = []
        for stream, ns, count in [(1, 40 * MS, 6), (2, 2 * MS, 110)]:
            with gpu.capture(stream) as graph:
                gpu.launch(f"kernel {stream}", ns, stream=stream)
            threads.append(threading.Thread(target=replay, args=(graph, stream, count)))
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    """)
    assert sorted(kerntap.record(program).step_kinds.values()) == [6, 110]


def test_threads_that_take_turns_have_their_requests_as_steps(kerntap, write_program):
    trace = kerntap.record(write_program(f"{SERVER}        [run(1, 1) for _ in range(12)]"))
    assert not trace.view("summary")["step_kinds"][0]["concurrent"]
    assert [row["kernels"] for row in trace.rows("steps")] == [25] * 12


def test_another_threads_model_does_not_split_into_false_kinds(kerntap, write_program):
    trace = kerntap.record(
        write_program("""
        import threading
        class Block(nn.Linear):
            def forward(self):
                super().forward()
                time.sleep(0.0002)
        def run(name, blocks, ns, count):
            model = type(name, (nn.Sequential,), {})(*[Block(f"{name}_{index}", ns) for index in range(blocks)])
            for _ in range(count):
                model()
                torch.item()
                time.sleep(0.002)
        helper = threading.Thread(target=run, args=["Classifier", 7, 10_000, 55])
        helper.start()
        run("Detector", 12, 150_000, 40)
        helper.join()
    """)
    )
    assert list(trace.step_kinds.values()) in ([40], [40, 55])


def test_a_learner_keeps_its_steps_beside_an_actors_thread(kerntap, write_program, mode):
    trace = kerntap.record(
        write_program("""
        import threading
        def pause(): time.sleep(0.0003)
        policy = nn.Sequential(*[nn.Linear(f"act_{index}", 20_000) for index in range(5)])
        model = nn.Sequential(*[nn.Linear(f"learn_{index}", 20_000) for index in range(5)])
        class Slow(list):
            def __iter__(self):
                return (pause() or kernel for kernel in super().__iter__())
        optimizer = torch.optim.Adam(Slow(["lerp", "multiply", "root", "divide", "add"]))
        def act():
            for _ in range(300):
                policy(), torch.item(), pause()
        actor = threading.Thread(target=act)
        actor.start()
        for _ in range(30):
            model(), optimizer.step(), pause()
        actor.join()
    """)
    )
    assert list(trace.step_kinds.values()) == [30]
