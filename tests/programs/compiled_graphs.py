"""compiled_graphs.py WAY: runs a wrapper such as Inductor writes, with the stand-in for PyTorch."""

import sys

import fakegpu as gpu
from torch import nn
from torch._inductor.output_code import CompiledFxGraph

WAY = sys.argv[1]


class Linear(nn.Module):
    def __init__(self):
        super().__init__()
        self._parameters["weight"] = object()


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Linear(), Linear()

    def traced(self, x):
        x = self.first(x)  # first
        return self.second(x)  # second

    def forward(self):
        orders = [[self.first, self.second], [self.second, self.first]]
        for order in orders if WAY == "swapped" else orders[:1]:
            GRAPH([object()] + [module._parameters["weight"] for module in order])  # call


with open(__file__, encoding="utf-8") as program:
    LINES = {text.split("# ")[-1].strip(): (number, text.strip()) for number, text in enumerate(program, 1)}
WRAPPER = """\
import types, fakegpu
extern_kernels = types.SimpleNamespace(mm=lambda *_, out: fakegpu.launch(out, stream=1))
empty_strided = str
def call(args):
    arg0_1, arg1_1, arg2_1 = args
    args.clear()
    buf0 = empty_strided("first")
    extern_kernels.mm(arg0_1, arg1_1, out=buf0)
    del arg1_1
    buf1 = empty_strided("second")
    extern_kernels.mm(buf0, arg2_1, out=buf1)
    return (buf1, )
"""
FX_GRAPH = """\
class <lambda>(torch.nn.Module):
    def forward(self, arg0_1: "f32[8, 8]", arg1_1: "f32[8, 8]", arg2_1: "f32[8, 8]"):
        # File: {0}:{first[0]} in traced, code: {first[1]}
        mm: "f32[8, 8]" = torch.ops.aten.mm.default(arg0_1, arg1_1);  arg0_1 = arg1_1 = None

        # No stacktrace found for following nodes, größe
        mm_1: "f32[8, 8]" = torch.ops.aten.mm.default(mm, arg2_1);  mm = arg2_1 = None
        return (mm_1,)
""".format(__file__, **LINES)
STACK = '  File "{0}", line {second[0]}, in traced\n    {second[1]}\n'.format(__file__, **LINES)

attributes = {
    "source_code": WRAPPER,
    "cache_linemap": [(7, None), (10, STACK)],
    "inductor_post_grad_graph_str": FX_GRAPH,
}
if WAY == "old":
    del attributes["inductor_post_grad_graph_str"]
GRAPH = CompiledFxGraph(wrapper=WRAPPER, **({} if WAY == "unknown" else attributes))
pair = Pair()
if WAY == "captured":
    with gpu.capture() as graph:
        pair()
    for _ in range(3):
        gpu.replay(graph)
else:
    pair()
gpu.sync()
