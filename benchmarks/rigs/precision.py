"""The precision in which this machine's CPU trains fastest."""

import torch

FASTEST = "bf16" if any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16"))) else "fp32"
