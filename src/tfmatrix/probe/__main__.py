"""Check that this image holds what its tag says and that TensorFlow works in it, on each GPU if it has any."""

import argparse
import json
import math
import sys
from pathlib import Path

from ._checks import SECONDS_FOR_A_CHECK, Json, beside_probe
from ._driver import NO_GPU
from ._levels import validate

_LINES = (
    ("TensorFlow", "tensorflow"),
    ("PyTorch", "torch"),
    ("JAX", "jax"),
    ("Python", "python"),
    ("Eager mode", "eager"),
    ("CUDA built against", "cuda_built"),
    ("cuDNN built against", "cudnn_built"),
    ("CUDA loaded", "cuda_loaded"),
    ("cuDNN loaded", "cudnn_loaded"),
    ("Device name", "device_name"),
    ("Compute capability", "compute_capability"),
    ("Driver", "driver"),
    ("Seconds", "seconds"),
)


def _print(report: Json) -> None:
    for label, key in _LINES:
        if key in report:
            print(f"{label:21}{'-' if report[key] is None else report[key]}")
    print()
    for check in report["checks"]:
        print("{outcome:9}{name:24}{detail}".format(**check).encode("ascii", "replace").decode())
    print("\n" + report["status"] + ("" if report["gpus"] else " (no GPU was used)"))


def main() -> int:
    parser = argparse.ArgumentParser(prog="tfmatrix-validate", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--gpu", choices=["auto", "require", "off"], default="auto", help="whether to test on GPUs")
    parser.add_argument(
        "--timeout", type=float, default=SECONDS_FOR_A_CHECK, help="seconds for each check; six times this on a GPU"
    )
    parser.add_argument("--total-timeout", type=float, default=math.inf, help="seconds for all the checks together")
    parser.add_argument("--claims", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--expect", type=json.loads, default={}, help=argparse.SUPPRESS)
    parser.add_argument("--stand-in", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.claims:
        claims = json.loads(args.claims.read_text(encoding="utf-8"))
    else:
        claims = {}
    expected = {**beside_probe("cell.json"), **claims, **args.expect}
    report = validate(expected, args.gpu, args.stand_in, args.timeout, args.total_timeout)
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    failures = {check["code"] for check in report["checks"] if check["outcome"] == "failed"}
    if failures - {NO_GPU}:
        return 1
    if args.gpu == "require" and not report["gpus"]:
        return 3
    return 0


sys.exit(main())
