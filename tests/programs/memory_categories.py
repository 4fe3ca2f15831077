"""Trains with the real PyTorch, whose CPU tensors cpu_as_gpu.c reports as a GPU's. It prints the true sizes."""

import ctypes
import json
import sys

import fakegpu as gpu
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(3000, 128)
        self.blocks = nn.Sequential(nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128))
        self.head = nn.Linear(128, 3000, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("table", torch.zeros(50_000))

    def forward(self, tokens):
        return self.head(self.blocks(self.embed(tokens)))


def size(tensors):
    return sum(tensor.nbytes for tensor in tensors)


def train(batch, steps):
    net = Net()
    # The weights are loaded outside the model, as from a checkpoint.
    net.blocks.load_state_dict({name: value.clone() for name, value in net.blocks.state_dict().items()}, assign=True)
    optimizer = torch.optim.Adam(net.parameters(), foreach=True)
    for _ in range(steps):
        optimizer.zero_grad()
        tokens = torch.randint(3000, [batch])
        nn.functional.cross_entropy(net(tokens), tokens).backward()  # loss
        optimizer.step()
        gpu.launch("kernel")
    state = [value for values in optimizer.state.values() for value in values.values()]
    peak = ctypes.c_size_t.in_dll(ctypes.CDLL(None), "cpu_as_gpu_peak").value
    print(json.dumps({"peak": peak, "parameters": size(net.parameters()), "optimizer state": size(state)}))


gpu.init()
torch.set_num_threads(1)
train(int(sys.argv[1]), int(sys.argv[2]))
gpu.sync()
