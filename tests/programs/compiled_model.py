"""compiled_model.py regional|partitioned: trains a model that the real Inductor has compiled.

It prints how often Inductor's cache was hit and missed.
"""

import json
import sys
import threading

import fakegpu as gpu
import faketriton
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.nn import functional


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(32, 96, bias=False)
        self.proj = nn.Linear(32, 32, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).split(32, 1)  # qkv
        mixed = (q * k).softmax(1) * v  # softmax
        return self.proj(mixed)  # proj


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.attention = Attention()
        self.mlp = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attention(self.norm(x))  # attention
        return x + self.mlp(x)  # mlp


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(128, 32)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(32, 128, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x)
        logits = self.head(x)  # head
        return functional.cross_entropy(logits, tokens)  # loss


torch.set_num_threads(1)
gpu.init()
net = Net()
if sys.argv[1] == "partitioned":
    faketriton.use_partitions()
for part in net.blocks if sys.argv[1] == "regional" else [net]:
    part.compile(dynamic=sys.argv[1] == "regional")
for _ in range(3):
    with torch.autocast("cpu", torch.bfloat16):
        loss = net(torch.arange(16))
    # CUDA's backward kernels are launched by a thread that has none of the forward frames.
    thread = threading.Thread(target=loss.backward)
    thread.start()
    thread.join()
gpu.sync()
events = counters["inductor"]
print(json.dumps({"hits": events["fxgraph_cache_hit"], "misses": events["fxgraph_cache_miss"]}))
