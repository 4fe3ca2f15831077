"""Runs modules arranged in every way that makes them hard to name. Each kernel name belongs to one layer."""

import threading
import time

import fakegpu as gpu
import torch
from torch import nn
from torch.optim import swa_utils


class Chain(nn.Module):
    """Calls its children in order. Its subclasses only give the models different names."""

    def __init__(self, **children):
        super().__init__()
        for name, child in children.items():
            setattr(self, name, child)

    def forward(self):
        for child in self._modules.values():
            child()


def model(class_name, **children):
    return type(class_name, (Chain,), {})(**children)


class Block(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.linear = nn.Linear(f"block {number}")
        self.absent = nn.Linear("never run")
        self.absent = None

    def forward(self):
        self.linear()


class Improviser(nn.Module):
    def __init__(self):
        super().__init__()
        self.unregistered = [nn.Linear("in a plain list")]
        self.child = nn.Linear("under a closure")
        self.deep = nn.Linear("under a recursion")

    def forward(self):
        nn.Linear("temporary")()
        self.unregistered[0]()
        (lambda: self.child())()
        self.descend(100)

    def descend(self, depth):
        return self.descend(depth - 1) if depth else self.deep()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Linear("stem 0"), nn.Sequential(nn.Linear("stem 1 0")))
        self.blocks = nn.ModuleList(Block(number) for number in range(12))
        self.tied = self.alias = nn.Linear("shared")
        self.improviser = Improviser()
        self.unicode = Chain(**{name: nn.Linear(name) for name in ["größe", "编码器", "🚀"]})

    def forward(self):
        gpu.launch("root's own")
        self.stem()
        for block in self.blocks:
            block()
        self.tied()
        self.alias()
        self.improviser()
        self.unicode()


class Talker(nn.Module):
    def __init__(self):
        super().__init__()
        self.decoder = Chain(attention=nn.Linear("attention"))

    def generate(self):
        def sample():
            gpu.launch("sample")
            return self

        self.decoder()
        sample()


class Twin(Chain):
    pass


class Rebuilt(Chain):
    pass


def allocate_at(address, cls):
    """An uninitialised instance at `address`, which was just freed, if the allocator can be made to give it."""
    candidates = [object.__new__(cls)]
    while id(candidates[-1]) != address and len(candidates) < 10_000:
        candidates.append(object.__new__(cls))
    return candidates[-1]


def rebuild_at_the_same_addresses():
    # From 3.13 on, the first instances of a class are larger than the later ones.
    for _ in range(50):
        Rebuilt(before=nn.Linear("never run"))
    old = Rebuilt(before=nn.Linear("before rebuilding"))
    old()
    root_address, child_address = id(old), id(old.before)
    del old
    root, child = allocate_at(root_address, Rebuilt), allocate_at(child_address, nn.Linear)
    time.sleep(0.01)
    child.__init__("after rebuilding")
    root.__init__(after=child)
    root()
    print("reused" if (id(root), id(child)) == (root_address, child_address) else "not reused")


def replace_submodules(tuned):
    tuned()
    time.sleep(0.01)
    tuned.head = Chain(adapter=nn.Linear("new head"))
    tuned.added = nn.Linear("added")
    tuned()


def run_on_threads(models):
    threads = [threading.Thread(target=lambda net=net: [net() for _ in range(50)]) for net in models]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def perceptual_loss():
    gpu.launch("own loss function")


def distill(student, teacher, loss):
    """A model that is a function's first argument owns only what its own methods launch."""
    gpu.launch("beside a model")
    student.body()
    teacher()
    loss()

    def nested(model):
        gpu.launch("nested beside a model")

    nested(student)


class Engine:
    @staticmethod
    def run(model):
        gpu.launch("static method of another class")


def run_block(block):
    gpu.launch("helper of a running model")


class Wrapper(Chain):
    def forward(self):
        self.online()
        run_block(self.helped)


class Terse(Chain):
    def act(s):
        gpu.launch("method without self")


student, teacher = model("Student", body=nn.Linear("student")), model("Teacher", body=nn.Linear("teacher"))
wrapper = Wrapper(online=model("Online", fc=nn.Linear("passed beside its wrapper")), helped=Chain())
terse, distillation_loss = Terse(), nn.MSELoss("loss beside a model")
net, talker, criterion = Net(), Talker(), nn.MSELoss("loss module")
twins = [Twin(fc=nn.Linear("first twin")), Twin(fc=nn.Linear("second twin"))]
wrapped = [
    nn.DataParallel(model("Parallel", fc=nn.Linear("data parallel"))),
    torch.compile(nn.DistributedDataParallel(model("Distributed", fc=nn.Linear("compiled and distributed")))),
    model("Owner", module=nn.Linear("a child called module"), part=torch.compile(Chain(fc=nn.Linear("compiled part")))),
]
threaded = [model("Left", left=nn.Linear("left thread")), model("Right", right=nn.Linear("right thread"))]
tuned = model("Tuned", head=nn.Linear("old head"))

gpu.launch("no module")
for _ in range(3):
    for each in [net, *twins, *wrapped, criterion]:
        each()
    talker.generate()
    distill(student, teacher, distillation_loss)
    terse.act()
    Engine.run(student)
    (lambda online: wrapper())(wrapper.online)
    nn.functional.cross_entropy("cross entropy")
    perceptual_loss()
    torch.optim.Adam(["adam"]).step(lambda: gpu.launch("closure"))
    swa_utils.update_average()
run_on_threads(threaded)
replace_submodules(tuned)
rebuild_at_the_same_addresses()
gpu.sync()
