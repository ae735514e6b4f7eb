"""Whether this process is part of a cluster job that asked for a GPU."""

import os
import re

_SLURMS_GPUS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
_IN_A_JOB = ("SLURM_JOB_ID", "LSB_JOBID", "PBS_JOBID", "KUBERNETES_SERVICE_HOST")


def job_has_gpus() -> bool:
    """Return whether the scheduler gave this job GPUs.

    An empty CUDA_VISIBLE_DEVICES, or -1, is the user's own wish for the CPU.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not any(name in os.environ for name in _IN_A_JOB):
        return False
    if visible is not None:
        return bool(re.match(r"\d|GPU-|MIG-", visible))
    from_kubernetes = os.environ.get("NVIDIA_VISIBLE_DEVICES", "").startswith(("GPU-", "MIG-"))
    return from_kubernetes or any(os.environ.get(name) for name in _SLURMS_GPUS)
