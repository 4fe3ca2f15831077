"""A model of the real PyTorch with unusual parameters, all made outside it."""

import fakegpu as gpu
import torch
import torch.distributed
from torch import nn
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
from torch.testing._internal.two_tensor import TwoTensor


class Holder(nn.Module):
    """It is never called."""

    def __init__(self, weight):
        super().__init__()
        self.weight = weight


class Net(nn.Module):
    def forward(self):
        gpu.launch("kernel")
        return torch.zeros(1)


def with_gradient(make):
    parameter = nn.Parameter(make())
    parameter.grad = make()
    return parameter


gpu.init()
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
mesh = init_device_mesh("cpu", (1,))

net = Net()
net.first = Holder(with_gradient(lambda: torch.ones(1000)))
net.tied = Holder(net.first.weight)
net.sharded = Holder(with_gradient(lambda: DTensor.from_local(torch.ones(2000), mesh, [Shard(0)])))
net.wrapped = Holder(with_gradient(lambda: TwoTensor(torch.ones(1500), torch.ones(1500))))
net.frozen = Holder(nn.Parameter(torch.ones(4000), requires_grad=False))
net.offloaded = Holder(nn.Parameter(torch.ones(5000, device="meta")))
# A new model's first 2,048 modules are read at once, and this parameter lies beyond them.
net.many = nn.Sequential(*[nn.Identity() for _ in range(2100)], Holder(with_gradient(lambda: torch.ones(6000))))
for _ in range(100):
    net()
torch.ones(100_000)
gpu.sync()
