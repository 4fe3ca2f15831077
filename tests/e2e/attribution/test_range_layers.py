"""NVTX ranges as layers, in the forms that TensorRT, TensorFlow and XLA give them."""

import pytest
from interpreters import by_kernel


def inside(text, *contents):
    """The arguments of framework_ranges for a range around kernels and other ranges."""
    nested = [[content] if isinstance(content, str) else content for content in contents]
    return [f"+{text}", *(action for actions in nested for action in actions), "-"]


@pytest.fixture
def record(kerntap, build):
    return lambda domain, actions: kerntap.record([build.program("framework_ranges"), domain, *actions])


def layers(trace):
    found = by_kernel(trace, "model", "layer")
    assert {model for model, _ in found.values()} == {"NVTX"}
    return {name: layer for name, (_, layer) in found.items()}


@pytest.mark.parametrize("call", ["enqueue", "enqueueV3", "execute"])
def test_tensorrt(record, call, mode):
    expected = {
        "fused": "Conv_0 + Relu_1",
        "onnx": "/model.22/cv2.0/conv/Conv",
        "pointwise": "PWN(Sigmoid_2, Mul_3)",
        "myelin": "{ForeignNode[ReduceMean_699...Mul_764]}",
    }
    enqueue = inside(f"ExecutionContext::{call}", *(inside(layer, kernel) for kernel, layer in expected.items()))
    trace = record("TensorRT", enqueue * 4)
    assert layers(trace) == expected
    (row,) = [row for row in trace.rows("layers") if row["layer"] == "Conv_0 + Relu_1"]
    assert (row["kernels"], row["forward_ns"]) == (4, 4000)


def test_tensorflow(record):
    trace = record(
        "TSL",
        inside("model/dense/MatMul:MatMul", "gemm")
        + inside("model/dense/BiasAdd:BiasAdd#shape=(float[32,10];float[10])#", "bias")
        + inside("gradient_tape/model/conv2d/Conv2D/Conv2DBackpropFilter:Conv2DBackpropFilter", "wgrad"),
    )
    assert layers(trace) == {
        "gemm": "model/dense/MatMul",
        "bias": "model/dense/BiasAdd",
        "wgrad": "gradient_tape/model/conv2d/Conv2D/Conv2DBackpropFilter",
    }
    classes = {row["layer"]: row["class"] for row in trace.rows("layers")}
    assert (classes["model/dense/MatMul"], classes["model/dense/BiasAdd"]) == ("MatMul", "BiasAdd")


def test_nvidias_build_of_tensorflow_puts_the_op_first(record):
    trace = record("tensorflow-core", inside("Conv2D: model/conv2d/Conv2D", "conv"))
    assert layers(trace) == {"conv": "model/conv2d/Conv2D"}
    assert {row["layer"]: row["class"] for row in trace.rows("layers")}["model/conv2d/Conv2D"] == "Conv2D"


def test_xla(record):
    module = inside(
        "XlaModule:#prefix=jit(step)/jit(main),hlo_module=jit_step,program_id=7#",
        inside("Thunk:#name=Dense_0/dot_general,hlo_op=custom-call.12,unique_hlo_op_id=412#", "named"),
        inside("Thunk:#name=transpose[permutation=(1, 0)],hlo_op=fusion.3#", "comma in the name"),
        inside("Thunk:#name=,hlo_op=loop_add_fusion#", "empty name"),
        inside("Thunk:#hlo_op=copy.5#", "no name"),
        "no thunk",
    )
    assert layers(record("TSL", module)) == {
        "named": "Dense_0",
        "comma in the name": "jit_step",
        "empty name": "jit_step",
        "no name": "jit_step",
        "no thunk": "jit_step",
    }


def test_nested_ranges_make_a_tree_without_the_step_markers(kerntap, record):
    body = inside("encoder", "own", inside("attention", "softmax")) + inside("encoder_norm", "norm")
    markers = ["step 12", "ProfilerStep#3", "iteration", "epoch 1"]
    trace = record("app", [action for marker in markers for action in inside(marker, body)])
    assert layers(trace) == {"own": "encoder", "softmax": "encoder/attention", "norm": "encoder_norm"}
    rows = {row["layer"]: row for row in trace.rows("layers")}
    assert (rows["encoder"]["forward_ns"], rows["encoder"]["self_ns"]) == (8000, 4000)
    assert rows["encoder/attention"]["parent"] == "encoder"
    assert kerntap.trace(trace.path, "--layer", "encoder").calls == {"own": 4, "softmax": 4}


def test_a_module_comes_before_a_range(kerntap, write_program):
    command = write_program("""
        model = nn.Sequential(nn.Linear("in the module"))
        gpu.range_push("inference")
        model()
        gpu.launch("beside the module")
        gpu.range_pop()
    """)
    assert by_kernel(kerntap.record(command), "model", "layer") == {
        "in the module": ("Sequential", "0"),
        "beside the module": ("NVTX", "inference"),
    }
