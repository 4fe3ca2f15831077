"""torch_faults.py CASE planted|mended: a training loop with one fault, or with the advised action taken."""

import gc
import sys
import time

import gpu_turns
import torch
from torch import nn

STEPS = 35
BF16 = torch.bfloat16


def work(seconds):
    """Stands for decoding or tokenizing, and takes as long on a fast host as on a slow one."""
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        sum(range(100))


class Trainer:
    def __init__(self, model, inputs, classes, autocast=False):
        self.model = model
        self.inputs = inputs
        self.labels = torch.randint(classes, (len(inputs),), device="cuda")
        self.autocast = autocast
        self.optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, fused=True)

    def step(self, _index=0):
        self.optimizer.zero_grad()
        with torch.autocast("cuda", BF16, enabled=self.autocast):
            loss = nn.functional.cross_entropy(self.model(self.inputs), self.labels)
        loss.backward()
        self.optimizer.step()
        return loss.detach()


def perceptron(width=4096, depth=4, batch=8192, dtype=BF16, autocast=False):
    """By default a step takes an H100 about 6 ms, and its host a fraction of that."""
    layers = []
    for _ in range(depth):
        layers += [nn.Linear(width, width, device="cuda", dtype=dtype), nn.GELU()]
    model = nn.Sequential(*layers, nn.Linear(width, 256, device="cuda", dtype=dtype))
    return Trainer(model, torch.randn(batch, width, device="cuda", dtype=dtype), 256, autocast)


def mixed_precision(mended):
    return perceptron(width=2048, dtype=torch.float32, autocast=mended).step


def tf32(mended):
    torch.backends.cuda.matmul.allow_tf32 = mended
    return perceptron(width=2048, dtype=torch.float32).step


def unaligned(mended):
    vocabulary = 50257
    model = nn.Sequential(
        nn.Linear(1024, 1024, device="cuda", dtype=BF16),
        nn.GELU(),
        nn.Linear(1024, 50264 if mended else vocabulary, bias=False, device="cuda", dtype=BF16),
    )
    return Trainer(model, torch.randn(4096, 1024, device="cuda", dtype=BF16), vocabulary).step


def layout_conversion(mended):
    layers = []
    for _ in range(6):
        layers += [nn.Conv2d(128, 128, 3, padding=1, bias=False), nn.ReLU(inplace=True)]
    layout = torch.channels_last if mended else torch.contiguous_format
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()).to("cuda", memory_format=layout)
    images = torch.randn(128, 128, 56, 56, device="cuda", dtype=BF16).contiguous(memory_format=layout)
    return Trainer(model, images, 128, autocast=True).step


def sync_in_step(mended):
    trainer = perceptron(depth=6)
    losses = []

    def step(index):
        work(0.005)
        loss = trainer.step()
        if not mended or index % 25 == 24:
            losses.append(loss.item())

    return step


def pageable_copy(mended):
    trainer = perceptron()
    batches = [torch.ones(trainer.inputs.shape, dtype=BF16, pin_memory=mended) for _ in range(2)]

    def step(index):
        trainer.inputs = batches[index % 2].to("cuda", non_blocking=mended)
        trainer.step()

    return step


class Documents(torch.utils.data.Dataset):
    def __len__(self):
        return 32 * STEPS

    def __getitem__(self, index):
        work(0.0004)
        return torch.randint(8192, (256,))


def data_loader(mended):
    trainer = perceptron()
    embeddings = trainer.inputs
    batches = iter(torch.utils.data.DataLoader(Documents(), 32, num_workers=4 if mended else 0, pin_memory=True))

    def step(_index):
        tokens = next(batches).to("cuda", non_blocking=True)
        trainer.inputs = nn.functional.embedding(tokens.flatten(), embeddings)
        trainer.step()

    return step


def garbage_collection(mended):
    trainer = perceptron()
    documents = []

    def step(index):
        # The loop freezes what exists after step 0.
        if index == 1:
            documents.extend([number] for number in range(1_000_000))
            if mended:
                gc.freeze()
        gc.collect()
        trainer.step()

    return step


def host_work(mended):
    trainer = perceptron()

    def step(_index):
        if not mended:
            work(0.015)
        trainer.step()

    return step


def launch_bound(mended):
    trainer = perceptron(width=256, depth=48, batch=64)
    if not mended:
        return trainer.step
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        trainer.step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        trainer.step()
    # The graph holds only the addresses of the trainer's tensors.
    return lambda _index, _trainer=trainer: graph.replay()


def allocation(mended):
    trainer = perceptron()

    def step(_index):
        trainer.step()
        if not mended:
            torch.cuda.empty_cache()

    return step


def adam(width, depth, **options):
    trainer = perceptron(width=width, depth=depth, batch=4096, dtype=torch.float32, autocast=True)
    trainer.optimizer = torch.optim.Adam(trainer.model.parameters(), lr=1e-5, **options)
    return trainer.step


def unfused_optimizer(mended):
    return adam(2048, 32, fused=True) if mended else adam(2048, 32, foreach=False)


def default_optimizer(mended):
    """The fix saves GPU time, which shows only in a GPU-bound step. Few layers keep it so on a slow host."""
    return adam(4096, 8, fused=True) if mended else adam(4096, 8)


def unstable_steps(mended):
    trainer = perceptron()

    def step(index):
        if not mended and index % 5 == 2:
            time.sleep(0.06)
        trainer.step()

    return step


def healthy(_mended):
    trainer = perceptron(depth=6, dtype=BF16)
    trainer.optimizer = torch.optim.AdamW(trainer.model.parameters(), lr=1e-5, fused=True)
    return trainer.step


torch.manual_seed(0)
run_step = globals()[sys.argv[1].replace("-", "_")](sys.argv[2] == "mended")
loop = gpu_turns.Loop(STEPS)
for number in loop:
    run_step(number)
gpu_turns.finish(**loop.figures())
