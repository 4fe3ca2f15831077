"""Keep the convolutions' weights in NHWC order, so that cuDNN need not convert their inputs and outputs."""

import torch
from torch import nn

from .. import edits, models, patches
from ..change import Change

SUGGESTED_BY_ADVICE = ["layout-conversion"]
SUGGESTED_BY_KERNELS = "nchwToNhwc|nhwcToNchw|xmma_fprop|fprop_optimized|implicit_gemm|dgrad|wgrad|convolve"
CHANGES_NUMERICS = True
IF_NOT_APPLIED = "no model with a 2-D or 3-D convolution was called on the GPU outside compiled code"

CONVOLUTIONS = (nn.Conv2d, nn.ConvTranspose2d, nn.Conv3d, nn.ConvTranspose3d)


def apply(change: Change) -> None:
    def convert(module: nn.Module) -> None:
        weights = [layer.weight for layer in module.modules() if isinstance(layer, CONVOLUTIONS)]
        if not weights:
            return
        if any(map(nn.parameter.is_lazy, module.parameters())):
            change.skipped("the model has lazy modules, whose weights do not exist before its first call")
            return
        if all(weight.stride(-1) == weight.size(1) for weight in weights):
            change.skipped("it is already on")
            return
        memory_format = torch.channels_last_3d if weights[0].dim() == 5 else torch.channels_last
        # Weights that were converted in inference mode, as during Lightning's first validation, could not be trained.
        with torch.inference_mode(False):
            module.to(memory_format=memory_format)
        change.applied(edits.after_creating(module, f"{{model}}.to(memory_format={memory_format})"))

    models.on_first_call(lambda model: convert(model.module))
    # DDP lays out its gradient buckets by the strides that the weights have when it is created.
    patches.edit_arguments(nn.parallel.DistributedDataParallel, "__init__", lambda given: convert(given["module"]))
