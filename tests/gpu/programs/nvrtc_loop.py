"""Compiles a new kernel with NVRTC in each step, as cuDNN does for each new shape of attention."""

import ctypes
from pathlib import Path

import torch

values = torch.ones(1024, device="cuda")
loaded = [line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "/libnvrtc.so" in line]
major = str(torch.version.cuda).split(".")[0]
installed = sorted(Path(torch.__file__).parents[1].glob("nvidia/*/lib/libnvrtc.so.*"))
nvrtc = ctypes.CDLL(str([*loaded, *installed, f"libnvrtc.so.{major}"][0]))

for step in range(30):
    source = f'extern "C" __global__ void scale(float *x) {{ x[threadIdx.x] = sinf(x[0]) * {step}; }}'
    program = ctypes.c_void_p()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"scale.cu", 0, None, None) == 0
    assert nvrtc.nvrtcCompileProgram(program, 0, None) == 0  # compile
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    values.add_(1)
torch.cuda.synchronize()
