"""torch_gpu_faults.py index|triton|backward|graph|spin|healthy [wait]: a training loop whose step 70 goes wrong.

By then no kernel is new, so only the periodic markers are near the culprit. With `wait`, the loop starts once the file
`go` exists.
"""

import os
import sys
import time

import torch
import triton
import triton.language as tl
from torch import nn

BAD_STEP, VOCABULARY, WIDTH = 70, 1000, 256
FAR_AWAY = 1 << 40
how = sys.argv[1]
is_bad = False


@triton.jit
def shifted_copy(source, target, shift, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + offsets, tl.load(source + offsets + tl.load(shift)))


@triton.jit
def spin(nanoseconds):
    end = tl.extra.cuda.globaltimer() + tl.load(nanoseconds)
    while tl.extra.cuda.globaltimer() < end:
        pass


def copy(source, shift):
    target = torch.empty_like(source)
    shifted_copy[(source.numel() // 256,)](source.contiguous(), target, shift, BLOCK=256)  # triton
    return target


class Copy(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return copy(x, far if is_bad and how == "triton" else zero)

    @staticmethod
    def backward(context, gradient):
        return copy(gradient, far if is_bad and how == "backward" else zero)


class Shift(nn.Module):
    def forward(self, x):
        spin[(1,)](seven_seconds if is_bad and how == "spin" else zero)  # spin
        return Copy.apply(x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.before, self.after = (nn.TransformerEncoderLayer(WIDTH, 4, 512, batch_first=True) for _ in range(2))
        self.shift, self.head = Shift(), nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens):
        x = self.embed(tokens)  # index
        return self.head(self.after(self.shift(self.before(x))))


torch.manual_seed(0)
zero, far, seven_seconds = (torch.tensor(value, device="cuda") for value in (0, FAR_AWAY, 7_000_000_000))
net = Net().cuda()
optimizer = torch.optim.AdamW(net.parameters())
tokens = torch.randint(VOCABULARY, (8, 64), device="cuda")
labels = tokens.clone()


def train():
    loss = nn.functional.cross_entropy(net(tokens).flatten(0, 1), labels.flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


train()
if how == "graph":
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        output = net(tokens).sum()
if "wait" in sys.argv:
    print("ready", flush=True)
    while not os.path.exists("go"):
        time.sleep(0.05)
        torch.cuda.synchronize()
for step in range(BAD_STEP + 5):
    is_bad = step == BAD_STEP
    tokens[3, 7] = VOCABULARY + 5 if is_bad and how in ("index", "graph") else 1
    if is_bad and how == "spin":
        print(os.getpid(), flush=True)
    if how == "graph":
        graph.replay()  # graph
    value = (output if how == "graph" else train()).item()
print(value.hex())
