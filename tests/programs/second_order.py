"""Trains on a network's first and second derivatives, as a physics-informed network does, with the real PyTorch."""

import sys
from concurrent.futures import ThreadPoolExecutor

import fakegpu as gpu
import torch
from fakeops import SmoothOp
from torch import nn


class Layer(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name

    def forward(self, x):
        return SmoothOp.apply(x, self.name)  # layer


# CUDA's backward kernels are launched by one thread that has none of the forward frames.
engine = ThreadPoolExecutor(1)


def gradient(result, x):
    arguments = {"outputs": result.sum(), "inputs": x, "create_graph": True}
    if "thread" in sys.argv:
        return engine.submit(torch.autograd.grad, **arguments).result()[0]
    return torch.autograd.grad(**arguments)[0]


net = nn.Sequential(Layer("first"), Layer("second"))
for _ in range(3):
    x = torch.ones(4, requires_grad=True)
    second_derivative = gradient(gradient(net(x), x), x)
    gradient(SmoothOp.apply(second_derivative, "residual"), x)
gpu.sync()
