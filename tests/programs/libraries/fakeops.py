"""An op for the real PyTorch. Tests install it as a library, so that lines are those of its callers."""

import torch
from fakegpu import launch


class Op(torch.autograd.Function):
    """Launches NAME going forward, unless `ns` is 0, and "NAME backward" for twice as long going back."""

    @staticmethod
    def forward(context, x, name, ns):
        context.name, context.ns = name, ns
        context.save_for_backward(x)
        if ns:
            launch(name, ns)
        return x * 2

    @staticmethod
    def backward(context, gradient):
        (x,) = context.saved_tensors
        launch(f"{context.name} backward", 2 * context.ns or 1000)
        return gradient.expand_as(x) * 2, None, None


class SmoothOp(torch.autograd.Function):
    """Launches NAME. Its backward is the same op named "NAME'", so it can be differentiated any number of times."""

    @staticmethod
    def forward(context, x, name):
        context.name = name
        context.save_for_backward(x)
        launch(name)
        return x * 2

    @staticmethod
    def backward(context, gradient):
        (x,) = context.saved_tensors
        return SmoothOp.apply(gradient * x, f"{context.name}'"), None
