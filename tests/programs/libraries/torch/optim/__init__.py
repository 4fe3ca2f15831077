import fakegpu


class Adam:
    """Each step launches every one of `kernels`."""

    def __init__(self, kernels, ns=1000):
        self.kernels = kernels
        self.ns = ns

    def step(self, closure=None):
        if closure:
            closure()
        for kernel in self.kernels:
            fakegpu.launch(kernel, self.ns)
