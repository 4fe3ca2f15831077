"""Kernels land on the right layer, step and op. These tests may share the GPU; the slowest come first."""

import itertools
import re
from collections import Counter

import pytest
from gpu_harness import require_same_counts, torch_spelling
from gpu_recordings import BARE, gpu_ns, kerntap, layers_of, ms, steady, total_ns

WINDOW = ("--profile-from-start", "off")
FLOPS_TOLERANCE = 0.01
# The ops that torch.utils.flop_counter counts.
COUNTED = re.compile("mm|matmul|linear|conv|attention")


def counted_flops(trace, backward, key="flops"):
    rows = [row for row in trace.rows("ops") if COUNTED.search(row["op"]) and row["backward"] == backward]
    return sum((row[key] or 0) * row["calls"] for row in rows)


def test_compiled_model_is_unchanged_and_has_its_layers(recordings, figure, tmp_path):
    for name, arguments, tool in [
        ("compiled", [], kerntap("compiled", *WINDOW)),
        ("compiled-reference", ["reference"], BARE),
    ]:
        environment = {
            "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / name),
            "TRITON_CACHE_DIR": str(tmp_path / name / "triton"),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }
        recordings.start(name, "torch_compiled.py", *arguments, tool=tool, environment=environment)
    trace, reference = recordings.trace("compiled"), recordings.measured("compiled-reference")
    compiled = recordings.measured("compiled")["compiled"]
    ours, theirs = Counter(), Counter()
    for name, calls in trace.calls.items():
        ours[torch_spelling(name)] += calls
    for name, calls in reference["kernels"].items():
        theirs[torch_spelling(name)] += calls
    figure(f"{ours.total()} kernels and {compiled}, against {theirs.total()} and {reference['compiled']} without")

    assert compiled == reference["compiled"]
    assert compiled["graphs"] == 1
    assert any(name.startswith("triton") for name in theirs), theirs
    require_same_counts(ours, theirs)
    assert "coarse-layers" not in trace.notes
    layers = layers_of(trace, "Net")
    assert {"first", "second"} <= set(layers), trace.rows("layers")
    assert all(layers[name]["forward_ns"] and layers[name]["backward_ns"] for name in ["first", "second"]), layers


def test_flops_match_the_flop_counter(recordings, figure):
    recordings.start("flops", "torch_flops.py", tool=kerntap("flops", "--shapes"))
    recordings.start("flops-reference", "torch_flops.py", "count", tool=BARE)
    trace, steps = steady(recordings.trace("flops"))
    errors = {}
    for layer, counted in recordings.measured("flops-reference").items():
        expected = {"forward": counted["forward"], "backward": counted["backward"]}
        selected = trace.only("--layer", layer)
        # flop_counter forgets the groups in a weight's gradient, which in truth costs what the forward pass does.
        if counted["groups"] > 1 and counted["backward"] == (1 + counted["groups"]) * counted["forward"]:
            executed = counted_flops(selected, True, "executed_flops") / steps
            errors[f"{layer} backward, executed"] = executed / (2 * counted["forward"]) - 1
        for direction, flops in expected.items():
            errors[f"{layer} {direction}"] = counted_flops(selected, direction == "backward") / steps / flops - 1
        print(layer, expected, [(row["op"], row["shapes"], row["calls"], row["flops"]) for row in selected.rows("ops")])
    wrong = {name: f"{error:+.1%}" for name, error in errors.items() if abs(error) > FLOPS_TOLERANCE}
    figure(f"{len(errors)} counts over {steps} steady steps, worst error {max(map(abs, errors.values())):.2%}")
    assert not wrong, wrong


@pytest.mark.parametrize("graphs", [False, True], ids=["launches", "defaults"])
def test_jax_ranges_are_layers(recordings, figure, graphs):
    name = "jax-defaults" if graphs else "jax-launches"
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_PLATFORMS": "cuda"}
    if not graphs:
        environment["XLA_FLAGS"] = "--xla_gpu_enable_command_buffer="
    recordings.start(name, "jax_scopes.py", needs=["jax"], environment=environment)
    whole = recordings.trace(name)
    trace, _ = steady(whole)
    layers = layers_of(trace, "NVTX")
    share = sum(total_ns(row) for row in layers.values() if row["parent"] is None) / gpu_ns(trace)
    figure(f"{len(whole.rows('steps'))} steps; {share:.1%} of steady GPU time on {sorted(layers)[:12]}")

    assert share >= 0.97
    assert not [layer for layer in layers if re.search("#|hlo_op=|name=", layer)]
    # XLA may put one range around a whole graph.
    if not graphs:
        for scope in ("encoder", "decoder"):
            assert any(scope in layer for layer in layers), sorted(layers)
    assert len(whole.rows("steps")) == recordings.measured(name)["steps"]


def test_fp16_inference_has_verdicts_flops_and_missed_chances(recordings, figure):
    recordings.start("inference-shapes", "torch_inference.py", tool=kerntap("inference-shapes", "--shapes"))
    recordings.start("inference-flops", "torch_inference.py", "count", tool=BARE)
    trace, steps = steady(recordings.trace("inference-shapes"))
    rows = trace.rows("tensor")
    by_layer = {
        layer: [row for row in rows if (row["layer"] or "").split(".")[0] == layer]
        for layer in ("body", "depthwise", "projection", "head")
    }
    for layer, found in by_layer.items():
        figure(f"{layer}: { {(row['name'][:50], row['tensor_cores'], row['reason']) for row in found} }")
    error = counted_flops(trace, backward=False) / steps / recordings.measured("inference-flops")["flops"] - 1
    figure(f"FLOPs {error:+.2%} from flop_counter's")

    assert all(row["tensor_cores"] in ("yes", "no") and row["evidence"] for row in trace.rows("kernels"))
    assert all(by_layer.values()), rows
    assert len({row["layer"] for row in by_layer["body"] if row["tensor_cores"] == "yes"}) == 64
    assert any(row["eligible"] and "TF32" in (row["reason"] or "") for row in by_layer["projection"])
    # The libraries may find a way to use tensor cores for these two.
    for layer, reason in [("depthwise", "depthwise"), ("head", "aligned")]:
        assert any(row["tensor_cores"] == "yes" or reason in (row["reason"] or "") for row in by_layer[layer])
    assert not [row for row in rows if row["eligible"] and row["tensor_cores"] == "yes"]
    assert abs(error) <= FLOPS_TOLERANCE
    assert recordings.measured("inference-shapes")["marker"] in {row["name"] for row in trace.rows("ranges")}


def test_generator_has_layers_launches_and_steps(recordings, figure):
    recordings.start("generator", "torch_generator.py", '--title=it\'s "fine"; --')
    trace, steps = recordings.trace("generator"), recordings.measured("generator")["steps"]
    layers = layers_of(trace, "Generator")
    figure(", ".join(f"{name} {ms(row['forward_ns'])} + {ms(row['backward_ns'])}" for name, row in layers.items()))
    classes = {f"deconv{number}": "ConvTranspose2d" for number in range(1, 6)}
    classes |= {f"deconv{number}_bn": "BatchNorm2d" for number in range(1, 5)}
    assert {name: row["class"] for name, row in layers.items()} == {"": "Generator", **classes}
    assert all(row["forward_ns"] and row["backward_ns"] for row in layers.values()), layers
    assert [row["step"] for row in trace.rows("steps")] == list(range(steps))

    everything = trace.rows("launches")
    launches = trace.only("--layer", "deconv1").rows("launches")
    assert [row["start_ns"] for row in launches] == [row["start_ns"] for row in everything if row["layer"] == "deconv1"]
    assert [row["start_ns"] for row in launches] == sorted(row["start_ns"] for row in launches)
    assert len(launches) == layers["deconv1"]["kernels"]
    assert all(row["file"].endswith("torch_generator.py") for row in launches)
    assert len({row["line"] for row in launches}) == 1, "a backward kernel has the line of its forward op"
    assert not [row["name"] for row in launches if re.search("batch_?norm|bn_[fb]w", row["name"])]

    forward = sorted(classes)
    expected = [(name, False) for name in forward] + [(name, True) for name in reversed(forward)]
    for step in range(1, steps):
        order = [(row["layer"], row["backward"]) for row in everything if row["step"] == step]
        assert [key for key, _ in itertools.groupby(key for key in order if key[0] in classes)] == expected, step


def test_two_layers_of_one_class_are_told_apart(recordings, figure):
    recordings.start("two-sizes", "torch_two_sizes.py")
    trace, _ = steady(recordings.trace("two-sizes"))
    layers, rest = layers_of(trace, "Net"), layers_of(trace, None)
    figure(", ".join(f"{name} {ms(r['forward_ns'])} + {ms(r['backward_ns'])}" for name, r in (layers | rest).items()))

    assert set(layers) == {"", "large", "small"}
    assert layers["large"]["class"] == layers["small"]["class"] == "Linear"
    for key in ("forward_ns", "backward_ns"):
        assert layers["large"][key] > 3 * layers["small"][key] > 0
    assert layers[""]["self_ns"] == total_ns(layers[""]) - total_ns(layers["large"]) - total_ns(layers["small"]) > 0
    assert {name for name, row in rest.items() if total_ns(row)} == {"(optimizer)", "(loss)", "(other)"}
    assert gpu_ns(trace) == pytest.approx(trace.totals["busy_ns"], rel=0.01)


def test_graph_captured_before_the_window_keeps_its_layers(recordings, figure):
    recordings.start("early-graph", "torch_early_graph.py", tool=kerntap("early-graph", *WINDOW))
    # Some versions of PyTorch set the generator's seed and offset, with a kernel each, before every replay.
    launches = [row for row in recordings.trace("early-graph").rows("launches") if "FillFunctor" not in row["name"]]
    figure(f"{dict(Counter(row['layer'] for row in launches))}")
    order = [key for key, _ in itertools.groupby((row["model"], row["layer"]) for row in launches)]
    replay = [("Net", "first"), ("Net", "activation"), ("Net", "second")]
    assert order == replay * recordings.measured("early-graph")["replays"]
