#!/usr/bin/python3
"""Stand where NVIDIA's container runtime would: add the variables and mounts in gpu.json, and then call runc."""

import json
import os
import sys
from pathlib import Path

if "create" in sys.argv:
    file = Path(sys.argv[sys.argv.index("--bundle") + 1], "config.json")
    spec = json.loads(file.read_text())
    gpu = json.loads(Path(__file__).with_name("gpu.json").read_text())
    variables = dict(line.split("=", 1) for line in spec["process"]["env"])
    if variables.get("NVIDIA_VISIBLE_DEVICES") == "all":
        spec["process"]["env"] = [f"{name}={value}" for name, value in (variables | gpu["variables"]).items()]
        for source, target in gpu["mounts"].items():
            spec["mounts"].append({"source": source, "destination": target, "type": "bind", "options": ["bind", "ro"]})
        file.write_text(json.dumps(spec))
os.execvp("runc", ["runc", *sys.argv[1:]])
