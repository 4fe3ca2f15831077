"""Trains a small model with the real PyTorch on the CPU, and prints the settings that its last step ran with.

With ALREADY set, it makes the changes itself. With STEPS set, each step also launches a kernel on the fake GPU.
"""

import json
import os

import torch
import torch._dynamo
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

seen = {"compiled": None}


def compile_nothing(backend, graph, inputs, **options):
    """Dynamo runs as usual, but building C++ for the graph would only take time."""
    seen["compiled"] = "graphs" if backend.config.get("triton.cudagraphs") else "plain"
    return graph.forward


torch._TorchCompileInductorWrapper.__call__ = compile_nothing


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)
        self.head = nn.Linear(4, 2)

    def forward(self, images):
        features = self.conv(images)
        observe(features)
        return self.head(features.mean((2, 3)))


@torch.compiler.disable
def observe(features):
    seen["dtype"] = str(features.dtype)
    seen["channels_last"] = features.stride(1) == 1
    seen["tf32"] = torch.get_float32_matmul_precision() == "high"
    seen["benchmark"] = torch.backends.cudnn.benchmark
    seen["cudnn_attention"] = torch.backends.cuda.cudnn_sdp_enabled()
    seen["first_attention"] = nn.attention.SDPBackend(torch._C._get_sdp_priority_order()[0]).name


def train(net, loader, optimizer, already):
    # As Lightning does, it validates once before it trains.
    with torch.inference_mode(), torch.autocast("cpu", enabled=already):
        net(torch.zeros(2, 3, 8, 8))
    for images, labels in loader:
        with torch.autocast("cpu") if already else torch.enable_grad():
            loss = nn.functional.cross_entropy(
                net(images),
                labels,
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if "STEPS" in os.environ:
            import fakegpu

            milliseconds = 30 * (1 if seen["channels_last"] else 2) * (1 if seen["tf32"] else 2)
            fakegpu.launch(f"step of {milliseconds} ms", milliseconds * 10**6)
            fakegpu.sync()


def main():
    already = "ALREADY" in os.environ
    torch.backends.cudnn.benchmark = already
    count = 2 * int(os.environ.get("STEPS", 2))
    data = TensorDataset(torch.randn(count, 3, 8, 8), torch.zeros(count, dtype=torch.long))
    loader = DataLoader(data, 2, num_workers=0)
    model = Net()
    optimizer = torch.optim.AdamW(model.parameters(), foreach=not already, fused=already)
    if already:
        torch.set_float32_matmul_precision("high")
        torch.backends.cuda.enable_cudnn_sdp(False)
        model.to(memory_format=torch.channels_last).compile()
    train(model, loader, optimizer, already)
    seen["fused"] = optimizer.defaults["fused"]
    seen["loader"] = [loader.num_workers, loader.pin_memory, loader.persistent_workers]
    print(json.dumps(seen))


main()
