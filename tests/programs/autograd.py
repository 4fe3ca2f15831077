"""Trains with the real PyTorch on the CPU, with ops that launch kernels on the fake GPU as CUDA's would.

It prints the weights that it ends with.
"""

import sys
import threading
import time

import fakegpu as gpu
import torch
from fakeops import Op
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset

STEPS = 5


class Layer(nn.Module):
    def __init__(self, name, ns):
        super().__init__()
        self.name, self.ns = name, ns
        self.weight = nn.Parameter(torch.rand(4))

    def forward(self, x):
        return Op.apply(x * self.weight, self.name, self.ns)  # layer


def run_layer(layer, x):
    return Op.apply(x * layer.weight, layer.name, layer.ns)  # helper


class Reshaping(nn.Module):
    def forward(self, x):
        x = Op.apply(x, "before view", 1000)  # before view
        x = Op.apply(x, "view", 0)
        return Op.apply(x, "after view", 1000)  # after view


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.small = Layer("small", 10_000)
        self.large = Layer("large", 1_000_000)
        self.reshaping = Reshaping()
        self.recomputed = Layer("recomputed", 1000)
        self.reentrant = Layer("reentrant", 1000)
        self.helped = Layer("helped", 1000)
        self.head = nn.Sequential(nn.Tanh(), Layer("head", 1000))

    def forward(self, x):
        x = self.reshaping(self.large(self.small(x)))
        x = checkpoint(self.recomputed, x, use_reentrant=False)
        x = checkpoint(self.reentrant, x, use_reentrant=True)
        x = checkpoint(run_layer, self.helped, x, use_reentrant=True)
        return self.head(x / 100)


class SlowData(Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        time.sleep(0.03)  # dataset
        return torch.full([4], index / 10)


def backward_on_a_thread(result):
    """CUDA's backward kernels are launched by a thread that has none of the forward frames."""
    thread = threading.Thread(target=result.backward)
    thread.start()
    thread.join()


torch.manual_seed(0)
torch.set_num_threads(1)
net = Net()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
optimizer.register_step_post_hook(lambda *_: gpu.launch("sgd", 5000))
backward = backward_on_a_thread if "thread" in sys.argv else torch.Tensor.backward
for batch in DataLoader(SlowData()):
    optimizer.zero_grad()
    backward(Op.apply(net(batch), "error", 3000).sum())  # error
    optimizer.step()
gpu.sync()
print([parameter.tolist() for parameter in net.parameters()])
