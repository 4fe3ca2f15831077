"""torch_memory.py resnet|llama|compiled|graphs: trains with Adam, and prints the true sizes."""

import json
import sys
import time

import torch
from torch import nn

STEPS = 6


def resnet():
    import torchvision

    model = torchvision.models.resnet50().cuda()
    images, labels = torch.randn(16, 3, 224, 224, device="cuda"), torch.randint(1000, (16,), device="cuda")
    return model, lambda: nn.functional.cross_entropy(model(images), labels)


def llama():
    import transformers

    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 6, "num_attention_heads": 8}
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=4096, **sizes))
    model.gradient_checkpointing_enable()
    tokens = torch.randint(4096, (2, 512), device="cuda")
    return model.train(), lambda: model(input_ids=tokens, labels=tokens, use_cache=False).loss


def perceptron(wrap=lambda model: model):
    layers = [layer for _ in range(3) for layer in (nn.Linear(2048, 2048), nn.LayerNorm(2048), nn.GELU())]
    model, batch = nn.Sequential(*layers).cuda(), torch.randn(64, 2048, device="cuda")
    wrapped = wrap(model)
    return model, lambda: wrapped(batch).square().mean()


def size(tensors):
    return sum(tensor.nbytes for tensor in tensors if tensor.is_cuda)


kind = sys.argv[1]
builders = {"resnet": resnet, "llama": llama, "compiled": lambda: perceptron(torch.compile), "graphs": perceptron}
model, loss = builders[kind]()
optimizer = torch.optim.Adam(model.parameters(), capturable=kind == "graphs")


def step():
    # ResNet's peak is in its forward pass, so its gradients are kept. The others' is in the optimizer.
    optimizer.zero_grad(set_to_none=kind != "resnet")
    loss().backward()
    optimizer.step()


if kind == "graphs":
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
for _ in range(STEPS):
    graph.replay() if kind == "graphs" else step()
torch.cuda.synchronize()
# The launcher reads the GPU's use only now and then.
time.sleep(1.5)
free, total = torch.cuda.mem_get_info()
truth = {
    "peak": torch.cuda.max_memory_allocated(),
    "reserved": torch.cuda.memory_reserved(),
    "used": total - free,
    "parameters": size(model.parameters()),
    "gradients": size(parameter.grad for parameter in model.parameters()),
    "optimizer state": size(value for state in optimizer.state.values() for value in state.values()),
}
print(json.dumps(truth))
