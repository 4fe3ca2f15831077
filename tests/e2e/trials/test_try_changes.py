"""Each change of `kerntap try`, on the real CPU build of PyTorch: it takes effect, and its edit does the same."""

import json
import os
import shutil
import textwrap
from types import SimpleNamespace

import pytest
from interpreters import interpreter
from paste import pasted
from toolchain import PROGRAMS, ROOT

HOOK = ROOT / "launcher/trial_hook"
PROGRAM = PROGRAMS / "tried_training.py"
# Seconds. The first import of PyTorch also compiles it.
TIMEOUT = 300
UNCHANGED = {
    "compiled": None,
    "dtype": "torch.float32",
    "channels_last": False,
    "tf32": False,
    "benchmark": False,
    "cudnn_attention": True,
    "first_attention": "FLASH_ATTENTION",
    "fused": False,
    "loader": [0, False, False],
}
EFFECTS = {
    "attention_cudnn": {"first_attention": "CUDNN_ATTENTION"},
    "attention_flash": {"cudnn_attention": False},
    "autocast": {"dtype": "torch.bfloat16"},
    "channels_last": {"channels_last": True},
    "compile": {"compiled": "plain"},
    "compile_graphs": {"compiled": "graphs"},
    "cudnn_benchmark": {"benchmark": True},
    "fused_optimizer": {"fused": True},
    "loader": {"loader": [min(8, len(os.sched_getaffinity(0))), True, False]},
    "nothing": {},
    "tf32": {"tf32": True},
}
# Importing PyTorch takes seconds, so the changes share two runs. Each run also shows that it leaves the rest alone.
BATCHES = [
    ["attention_flash", "autocast", "channels_last", "compile", "loader", "nothing"],
    ["attention_cudnn", "compile_graphs", "cudnn_benchmark", "fused_optimizer", "tf32"],
]


@pytest.fixture
def run(kerntap, tmp_path_factory):
    """Runs a program under the hook alone, and returns its output and the hook's events."""
    # PyTorch's bytecode is kept between tests, and the hook's goes into a copy instead of the checkout.
    del kerntap.env["PYTHONDONTWRITEBYTECODE"]
    hook_folder = shutil.copytree(HOOK, tmp_path_factory.mktemp("hook"), dirs_exist_ok=True)

    def run(program, changes, **variables):
        if isinstance(program, str):
            (kerntap.folder / "train.py").write_text(textwrap.dedent(program))
            program = kerntap.folder / "train.py"
        file = tmp_path_factory.mktemp("events") / "events"
        hook = {"PYTHONPATH": hook_folder, "KERNTAP_TRY_CHANGES": " ".join(changes), "KERNTAP_TRY_EVENTS": file}
        process = kerntap.start_bare([interpreter("torch"), program], env=(hook if changes else {}) | variables)
        stdout = process.finish(timeout=TIMEOUT).stdout
        events = [json.loads(line) for line in file.read_text().splitlines()] if changes else []
        applied = [event for event in events if event["event"] == "applied"]
        return SimpleNamespace(
            printed=json.loads(stdout),
            applied={event["change"] for event in applied},
            edits=[event["edit"] for event in applied if event["edit"]],
            reasons={event["change"]: event["reason"] for event in reversed(events) if event["event"] == "skipped"},
        )

    return run


def test_every_change_is_tested():
    files = {path.stem for path in (HOOK / "kerntap_try/changes").glob("[!_]*.py")}
    assert files == EFFECTS.keys() == {name for batch in BATCHES for name in batch}


@pytest.mark.parametrize("changes", BATCHES, ids="+".join)
def test_a_change_takes_effect_and_its_edit_does_the_same(run, changes):
    tried = run(PROGRAM, changes)
    expected = UNCHANGED | {key: value for name in changes for key, value in EFFECTS[name].items()}
    assert tried.printed == expected
    assert tried.applied == set(changes)
    assert {edit["file"] for edit in tried.edits} == {str(PROGRAM)}
    assert run(pasted(PROGRAM.read_text(), tried.edits), []).printed == expected


def test_what_is_already_on_is_left_alone_and_a_compiled_model_gains_graphs(run):
    already = ["attention_flash", "autocast", "channels_last", "compile", "cudnn_benchmark", "fused_optimizer", "tf32"]
    tried = run(PROGRAM, [*already, "compile_graphs"], ALREADY=1)
    assert {name: tried.reasons[name] for name in already} == dict.fromkeys(already, "it is already on")
    assert tried.applied == {"compile_graphs"}
    assert tried.printed["compiled"] == "graphs"
    assert [(edit["place"], edit["code"]) for edit in tried.edits] == [("arguments", 'mode="reduce-overhead"')]


def test_models_are_found_and_named_wherever_the_program_keeps_them(run):
    program = """\
        import copy, json, pickle, torch
        from torch import nn
        conv = lambda: nn.Sequential(nn.Conv2d(3, 4, 3))
        class Agent:
            def __init__(self):
                self.policy = conv()
            def act(self, x):
                return self.policy(x)
        parts = nn.ModuleList([conv(), conv()])
        generator, half = conv(), nn.Linear(8, 8).bfloat16()
        agent, x = Agent(), torch.ones(1, 3, 8, 8)
        outputs = [agent.act(x), parts[1](x), generator(x), nn.ReLU()(x), half(x.bfloat16())]
        average = pickle.loads(pickle.dumps(copy.deepcopy(generator)))
        average[0].weight.data.zero_(), average[0].bias.data.zero_()
        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter(range(4))
        items = [int(item) for item in torch.utils.data.DataLoader(Stream())]
        print(json.dumps([[str(output.dtype) for output in outputs], average(x).abs().sum().item(), items]))
    """
    tried = run(program, ["autocast", "channels_last", "loader"])
    assert tried.printed == [["torch.float32"] * 4 + ["torch.bfloat16"], 0, [0, 1, 2, 3]]
    conversions = {edit["code"].split(".to(")[0]: edit["line"] for edit in tried.edits if edit["place"] == "after"}
    assert conversions == {"self.policy": 6, "parts[1]": 9, "generator": 10}
    assert [edit["code"] for edit in tried.edits if edit["place"] == "arguments"] == ["pin_memory=True"]


def test_pasted_edits_reach_the_model_that_runs_and_every_call_of_it(run, kerntap):
    library = kerntap.folder / "site-packages/rollouts.py"
    library.parent.mkdir()
    library.write_text(
        "import torch\n"
        "def learn(policy):\n"
        "    with torch.no_grad(): first = policy(torch.ones(4))\n"
        "    policy(torch.ones(4)).sum().backward()\n"
        "    with torch.no_grad(): policy.weight -= policy.weight.grad\n"
        "    return bool((policy(torch.ones(4)) != first).all())\n"
    )
    program = """\
        import copy, json, sys, torch
        from torch import nn
        sys.path.append("site-packages")
        import rollouts
        class Net(nn.Conv2d):
            def forward(self, x):
                y = super().forward(x)
                seen.add((str(y.dtype), y.stride(1) == 1))
                return y
        seen, x = set(), torch.ones(1, 3, 8, 8)
        model = Net(3, 4, 3)
        if len(sys.argv) > 1:
            model = nn.parallel.DistributedDataParallel(model)
        policy = nn.Linear(4, 2)
        target = copy.deepcopy(policy).requires_grad_(False)
        for _ in range(20):
            model(x)
        model(x).sum().backward()
        nn.Sequential(nn.LazyConv2d(4, 3))(x)
        has_learnt = rollouts.learn(policy)
        target.weight.zero_(), target.bias.zero_()
        print(json.dumps([sorted(seen), has_learnt, target.forward(torch.ones(4)).abs().sum().item()]))
    """
    tried = run(program, ["autocast", "channels_last"])
    assert tried.printed == [[["torch.bfloat16", True]], True, 0]
    assert "lazy modules" in tried.reasons["channels_last"]
    assert run(pasted(textwrap.dedent(program), tried.edits), []).printed == tried.printed


def test_under_a_trainer_the_edit_is_one_of_its_arguments(run, kerntap):
    trainer = kerntap.folder / "site-packages/transformers/trainer.py"
    trainer.parent.mkdir(parents=True)
    trainer.write_text(
        "import torch\n"
        "TrainingArguments = dict\n"
        "def train(model, arguments):\n"
        "    torch.optim.AdamW(model.parameters())\n"
        "    torch.utils.data.DataLoader([1], num_workers=1024)\n"
        "    model(torch.ones(2))\n"
    )
    program = """\
        import sys, torch
        sys.path.append("site-packages")
        from transformers.trainer import TrainingArguments, train
        arguments = TrainingArguments()
        train(torch.nn.Linear(2, 2), arguments)
        print(1)
    """
    edits = run(program, ["autocast", "fused_optimizer", "loader"]).edits
    assert {(edit["line"], edit["instruction"]) for edit in edits} == {(4, "pass to TrainingArguments")}
    assert [edit["code"] for edit in edits] == [
        'optim="adamw_torch_fused"',
        "dataloader_pin_memory=True",
        "bf16=True",
    ]


@pytest.mark.usefixtures("run")
def test_try_measures_changes_on_the_real_pytorch(kerntap):
    before = PROGRAM.read_bytes()
    command = ["--changes", "channels_last,tf32", "--seconds", "0.3", interpreter("torch"), PROGRAM]
    result = json.loads(kerntap.run("try", "--format=json", *command, env={"STEPS": 10**4}, timeout=TIMEOUT).stdout)
    assert result["recommended"] in ("channels_last+tf32", "tf32+channels_last")
    assert [row["status"] for row in result["rows"]] == ["faster"] * 3
    assert "tried_training.py:" in result["rows"][0]["edit"]
    assert "model.to(memory_format=torch.channels_last)" in result["rows"][0]["edit"]
    assert "kerntap_try" not in result["step"]["file"]
    assert PROGRAM.read_bytes() == before
