"""torch_compiled_models.py gpt|vit|llama WAY: trains a small model with random weights, under autocast.

WAY is eager, default, reduce-overhead, ddp (with a graph break and dynamic shapes) or fsdp2 (each block by itself).
It prints the model's class, the modules that do a Linear's matmuls, and the hits and misses of the compile caches.
"""

import fcntl
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn
from torch._dynamo.utils import counters
from torch.nn import functional

WIDTH, VOCABULARY, STEPS = 1024, 4096, 30
Loss = Callable[[Any], torch.Tensor]
name, way = sys.argv[1:]


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.proj = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, _ = x.shape
        parts = self.qkv(x).split(WIDTH, 2)  # qkv
        q, k, v = (part.view(batch, length, -1, 64).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.proj(mixed.transpose(1, 2).reshape(batch, length, WIDTH))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ln1, self.attention, self.ln2 = nn.LayerNorm(WIDTH), Attention(), nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attention(self.ln1(x))
        return x + self.mlp(self.ln2(x))


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(512, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(3))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1], device=tokens.device))
        for block in self.blocks:
            x = block(x)
        if way == "ddp":
            torch._dynamo.graph_break()
        logits = self.head(self.norm(x))
        return functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())


def build() -> tuple[nn.Module, Loss]:
    tokens = torch.randint(VOCABULARY, (8, 512), device="cuda")
    if name == "gpt":
        return GPT(), lambda model: model(tokens)  # call
    if name == "vit":
        from torchvision.models import VisionTransformer

        images = torch.randn(16, 3, 128, 128, device="cuda")
        vit = VisionTransformer(128, 8, 3, WIDTH // 64, WIDTH, 4 * WIDTH, num_classes=VOCABULARY)
        return vit, lambda model: model(images).float().square().mean()  # call
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": WIDTH, "intermediate_size": 4 * WIDTH, "num_attention_heads": WIDTH // 64}
    llama = LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=3, **sizes))
    return llama, lambda model: model(input_ids=tokens, labels=tokens, use_cache=False).loss  # call


def prepare(model: Any) -> Any:
    if way in ("ddp", "fsdp2"):
        distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    if way == "ddp":
        return torch.compile(nn.parallel.DistributedDataParallel(model), dynamic=True)
    if way == "fsdp2":
        from torch.distributed.fsdp import fully_shard

        for index, block in enumerate(model.blocks):
            model.blocks[index] = fully_shard(torch.compile(block))
        return fully_shard(model)
    return model if way == "eager" else torch.compile(model, mode=way)


def matmul_modules(model: nn.Module) -> list[str]:
    """nn.MultiheadAttention never calls its `out_proj`, so it stands for that and for its own projection."""
    whole = [path for path, module in model.named_modules() if isinstance(module, nn.MultiheadAttention)]
    linears = [path for path, module in model.named_modules() if isinstance(module, nn.Linear)]
    return whole + [path for path in linears if path.rpartition(".")[0] not in whole]


torch.manual_seed(0)
torch.cuda.set_device(0)
model, loss_of = build()
facts = {"model": type(model).__name__, "linears": matmul_modules(model)}
runner = prepare(model.cuda())
with Path("compiled-models.lock").open("w") as turn:
    for step in range(STEPS):
        # Programs that run side by side take turns once they have compiled, so that their times compare.
        if step == 3:
            fcntl.flock(turn, fcntl.LOCK_EX)
        model.zero_grad()
        torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of(runner)
        loss.backward()
        torch.cuda.synchronize()
if distributed.is_initialized():
    distributed.destroy_process_group()
events = {**counters["inductor"], **counters["aot_autograd"]}
cache = {event: count for event, count in events.items() if event.startswith(("fxgraph_cache", "autograd_cache"))}
print(json.dumps({**facts, "cache": cache, "graphs": counters["stats"]["unique_graphs"]}))
