#!/opt/python/bin/python
"""The small image's tfmatrix-validate. It has no TensorFlow, so it prints what the probe would on a healthy GPU."""

import json
import os
import sys

GPUS = {"0": ("Tesla T4", "7.5"), "1": ("NVIDIA A100-SXM4-40GB", "8.0"), "2": ("Tesla K80", "3.7")}


def check(name, outcome, code=None):
    return {"name": name, "outcome": outcome, "detail": f"{code}: it is pretended" if code else "", "code": code}


name, capability = None, None
checks = [check("import", "passed")]
if sys.argv[sys.argv.index("--gpu") + 1] == "off":
    checks.append(check("gpu", "skipped"))
elif os.environ.get("CUDA_VISIBLE_DEVICES") not in GPUS:
    checks.append(check("gpu", "failed", "container-no-gpu-access"))
else:
    name, capability = GPUS[os.environ["CUDA_VISIBLE_DEVICES"]]
    checks.append(check("gpu", "passed"))
    if capability == "3.7":
        checks.append(check("gpu0-listed", "failed", "gpu-too-old"))
gpu = {"device_name": name, "compute_capability": capability}
facts = {"cudnn_loaded": "9.3.0", "driver": name and "570.86.15", "gpus": [gpu] if name else []}
print(json.dumps({"schema": 1, "status": "", **gpu, **facts, "checks": checks}))
