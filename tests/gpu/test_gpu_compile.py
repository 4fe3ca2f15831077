"""Kernels from torch.compile land on their own lines and layers. The programs run side by side, cold and then warm."""

import re
from collections import defaultdict

import pytest
from gpu_harness import PROGRAMS
from gpu_recordings import BARE, kerntap, steady

pytestmark = pytest.mark.alone

PROGRAM = "torch_compiled_models.py"
SOURCE = (PROGRAMS / PROGRAM).read_text().splitlines()
MODELS = {"gpt": ("torch",), "vit": ("torchvision",), "llama": ("transformers",)}
WAYS = ["reduce-overhead", "ddp", "fsdp2"]
# The warm runs use a copy of the program that has so many more lines at its top.
MOVED_BY = 7
MATMUL = re.compile(r"nvjet|gemm|gemv|cutlass|xmma|splitKreduce", re.IGNORECASE)
ATTENTION = re.compile(r"sdpa|flash|fmha", re.IGNORECASE)


@pytest.fixture(scope="module")
def runs(recordings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compile")
    moved = folder / "moved" / PROGRAM
    moved.parent.mkdir()
    moved.write_text("\n" * MOVED_BY + "\n".join(SOURCE) + "\n")

    def start(name, model, way, cache, tool=None, program=PROGRAM):
        environment = {
            "TORCHINDUCTOR_CACHE_DIR": str(folder / cache),
            "TRITON_CACHE_DIR": str(folder / cache / "triton"),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }
        recordings.start(name, program, model, way, tool=tool, needs=MODELS[model], environment=environment)

    for model in MODELS:
        start(f"{model}-cold", model, "default", model)
        start(f"{model}-cold-bare", model, "default", f"{model}-bare", BARE)
        start(f"{model}-eager", model, "eager", "eager")
    for way in WAYS:
        start(f"gpt-{way}", "gpt", way, way)
    recordings.wait()
    # Each reads the cache that the other has written.
    for model in MODELS:
        start(f"{model}-warm", model, "default", f"{model}-bare", program=moved)
        start(f"{model}-warm-bare", model, "default", model, BARE, moved)
    start("gpt-sampled", "gpt", "reduce-overhead", "reduce-overhead", kerntap("gpt-sampled", "--mode", "sample"))
    return recordings


def launches_of(trace):
    return steady(trace)[0].only("--lines", "inner").rows("launches")


def matmuls(runs, name, mode="trace"):
    """For each Linear, its forward and its backward matmul kernels in the steady steps."""
    rows = [row for row in launches_of(runs.trace(name, mode)) if MATMUL.search(row["name"])]
    found = {linear: ([], []) for linear in runs.measured(name)["linears"]}
    for row in rows:
        for linear, kernels in found.items():
            if f"{row['layer']}.".startswith(f"{linear}.") and not ATTENTION.search(row["name"]):
                kernels[row["backward"]].append(row)
    return found


def step_ns(rows):
    """The time of these kernels in one step. The minimum leaves out the launches that another process interrupted."""
    by_step, by_place = defaultdict(list), defaultdict(list)
    for row in rows:
        by_place[len(by_step[row["step"]])].append(row["duration_ns"])
        by_step[row["step"]].append(row)
    return sum(min(durations) for durations in by_place.values())


def share(rows, is_wanted):
    """Of the GPU's time. It also returns the three largest of the other kernels."""
    durations = defaultdict(list)
    for row in rows:
        durations[is_wanted(row), row["name"][:90], row["layer"], row["line"]].append(row["duration_ns"])
    totals = {key: min(times) * len(times) for key, times in durations.items()}
    everything = sum(totals.values())
    others = sorted(((time / everything, key[1:]) for key, time in totals.items() if not key[0]), key=lambda it: -it[0])
    return 1 - sum(part for part, _ in others), others[:3]


@pytest.mark.parametrize(
    "name", [f"{model}-{cache}" for model in MODELS for cache in ["cold", "warm"]] + ["gpt-reduce-overhead"]
)
def test_time_lands_on_lines_and_layers_inside_the_model(runs, figure, name):
    trace, model = runs.trace(name), runs.measured(name)["model"]
    source = [""] * MOVED_BY * name.endswith("warm") + SOURCE

    def has_own_line(row):
        if row["file"] is None or "/torch/" in row["file"].rpartition("-packages")[2]:
            return False
        return not row["file"].endswith(PROGRAM) or not source[row["line"] - 1].endswith(("# call", "backward()"))

    assert [kind["kind"] for kind in trace.view()["step_kinds"]] == ["training"]
    rows = launches_of(trace)
    on_line, without_line = share(rows, has_own_line)
    on_layer, without_layer = share(rows, lambda row: row["model"] == model and bool(row["layer"]))
    figure(f"{on_line:.1%} of kernel time on a line inside the model, {on_layer:.1%} on a layer below the root")
    assert on_line >= 0.95, without_line
    assert on_layer >= 0.90, without_layer
    assert any(row["fused_layers"] for row in rows)
    assert "coarse-layers" not in trace.notes


@pytest.mark.parametrize("model", MODELS)
def test_each_linears_matmuls_take_as_long_as_when_eager(runs, figure, model):
    eager, compiled = matmuls(runs, f"{model}-eager"), matmuls(runs, f"{model}-cold")
    times = {name: [sum(map(step_ns, run[name])) for run in (compiled, eager)] for name in eager}
    assert all(theirs for _, theirs in times.values()), times
    errors = {name: ours / theirs - 1 for name, (ours, theirs) in times.items()}
    worst = max(errors, key=lambda name: abs(errors[name]))
    figure(f"{len(errors)} Linears, worst {errors[worst]:+.1%} for {worst}")
    assert not {name: times[name] for name, error in errors.items() if abs(error) > 0.15}


@pytest.mark.parametrize("model", MODELS)
def test_the_compile_caches_are_hit_as_without_kerntap(runs, figure, model):
    cold, warm = (runs.measured(f"{model}-{cache}") for cache in ["cold", "warm"])
    figure(f"cold {cold['cache']}, warm {warm['cache']}")
    assert cold == runs.measured(f"{model}-cold-bare")
    assert warm == runs.measured(f"{model}-warm-bare")
    assert warm["cache"].get("fxgraph_cache_hit")
    assert not warm["cache"].get("fxgraph_cache_miss")


@pytest.mark.parametrize("way", ["cold", "warm", *WAYS, "sampled"])
def test_every_linear_has_its_matmuls_and_its_line(runs, figure, way):
    found = matmuls(runs, f"gpt-{way}", "sample" if way == "sampled" else "trace")
    counts = {name: tuple(map(len, kernels)) for name, kernels in found.items()}
    figure(f"forward and backward matmul kernels of a Linear: {sorted(set(counts.values()))}")
    assert all(0 < forward < backward for forward, backward in counts.values()), counts
    line = 1 + next(index for index, text in enumerate(SOURCE) if text.endswith("# qkv")) + MOVED_BY * (way == "warm")
    places = {(row["file"], row["line"]) for kernels in found["blocks.1.attention.qkv"] for row in kernels}
    assert [("/moved/" in file, number) for file, number in places] == [(way == "warm", line)], places
