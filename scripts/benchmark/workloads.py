"""The PyTorch workloads. As a program, `workloads NAME STEPS` runs one of them alone."""

import sys
from collections.abc import Callable

import torch
import torchvision

Step = Callable[[], object]
DEVICE = "cuda"


def infer() -> Step:
    """ResNet-50 in fp16 at batch 1, eager: bound by the host's launches."""
    model = torchvision.models.resnet50().to(DEVICE, torch.float16).eval()
    image = torch.randn(1, 3, 224, 224, device=DEVICE, dtype=torch.float16)

    def step() -> None:
        with torch.no_grad():
            model(image)

    return step


def training(model: torch.nn.Module, optimizer: torch.optim.Optimizer, batch: torch.Tensor) -> Step:
    def step() -> None:
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = model(batch).float().square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def small() -> Step:
    """A training step of a six-layer transformer: many short kernels, from two threads."""
    layer = torch.nn.TransformerEncoderLayer(d_model=512, nhead=8, dim_feedforward=2048, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, num_layers=6).to(DEVICE)
    return training(model, torch.optim.AdamW(model.parameters()), torch.randn(4, 64, 512, device=DEVICE))


def big() -> Step:
    """A training step of ResNet-50 in bf16 at batch 128: bound by the GPU."""
    model = torchvision.models.resnet50().to(DEVICE, memory_format=torch.channels_last)
    images = torch.randn(128, 3, 224, 224, device=DEVICE).contiguous(memory_format=torch.channels_last)
    return training(model, torch.optim.SGD(model.parameters(), lr=0.01), images)


def decode() -> Step:
    """GPT-2 from Hugging Face's transformers generates eight tokens, one by one: deep stacks and tiny kernels."""
    import transformers  # Slow to import, and needed only here.

    # Random weights do the same work, and need no download.
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).to(DEVICE, torch.float16).eval()
    prompt = torch.randint(1000, (1, 16), device=DEVICE)
    mask = torch.ones_like(prompt)
    return lambda: model.generate(prompt, attention_mask=mask, min_new_tokens=8, max_new_tokens=8, pad_token_id=0)


class Replay:
    """`infer`, replayed as a CUDA graph."""

    def __init__(self) -> None:
        # The graph holds only addresses: this reference keeps the weights and the input alive.
        self.eager = infer()
        for _ in range(3):
            self.eager()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.eager()

    def __call__(self) -> None:
        self.graph.replay()


class Server:
    """A 12-layer transformer with one graph for each of eight batch sizes. A step serves a batch of each size."""

    SIZES = (1, 2, 4, 8, 12, 16, 24, 32)

    def __init__(self) -> None:
        layer = torch.nn.TransformerEncoderLayer(d_model=1024, nhead=16, dim_feedforward=4096, batch_first=True)
        self.model = torch.nn.TransformerEncoder(layer, num_layers=12).to(DEVICE, torch.bfloat16).eval()
        self.requests = torch.randn(max(self.SIZES), 16, 1024, device=DEVICE, dtype=torch.bfloat16)
        self.inputs = torch.empty_like(self.requests)
        self.graphs = {size: torch.cuda.CUDAGraph() for size in self.SIZES}
        with torch.no_grad():
            for size, graph in self.graphs.items():
                self.model(self.requests[:size])
                with torch.cuda.graph(graph):
                    self.model(self.inputs[:size])

    def __call__(self) -> None:
        for size, graph in self.graphs.items():
            self.inputs[:size].copy_(self.requests[:size])
            graph.replay()


BUILDERS: dict[str, Callable[[], Step]] = {
    "infer": infer,
    "small": small,
    "decode": decode,
    "big": big,
    "graph": Replay,
    "server": Server,
}


def build(name: str) -> Step:
    torch.manual_seed(0)
    return BUILDERS[name]()


def run_alone(name: str, steps: int) -> None:
    step = build(name)
    for _ in range(steps):
        step()
        torch.cuda.synchronize()


if __name__ == "__main__":
    run_alone(sys.argv[1], int(sys.argv[2]))
