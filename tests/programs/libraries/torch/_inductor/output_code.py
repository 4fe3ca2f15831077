"""CompiledFxGraph, with the attributes that kerntap reads. Releases before PyTorch 2.7 lack the FX graph."""

import os


class CompiledFxGraph:
    def __init__(self, **attributes):
        source = attributes.pop("wrapper")
        self.__dict__.update(attributes)
        self.cache_key = "c" + 51 * "a"
        module = {}
        exec(compile(source, os.path.abspath(self.cache_key + ".py"), "exec"), module)
        self.current_callable = module["call"]

    def __call__(self, inputs):
        return self.current_callable(inputs)
