"""The new TensorFlow's process: python server.py ORDERS ANSWERS PARENT. The first two are pipes, for lines of JSON.

It describes itself, starts a server when it is told how, and ends with its parent.
"""

import ctypes
import importlib
import json
import os
import select
import signal
import sys
import threading
from typing import Any, Dict, List

_POLL_SECONDS = 0.5


def _gpus(tf: Any) -> List[Dict[str, Any]]:
    """List the GPUs without making a device of any, which would settle how its memory is taken."""
    found = []
    for index, gpu in enumerate(tf.config.list_physical_devices("GPU")):
        details = tf.config.experimental.get_device_details(gpu)
        memory = ctypes.c_size_t()
        ctypes.CDLL("libcuda.so.1").cuDeviceTotalMem_v2(ctypes.byref(memory), index)
        capability = ".".join(map(str, details["compute_capability"]))
        found.append({"name": details["device_name"], "capability": capability, "memory": memory.value})
    return found


def _description(tf: Any) -> Dict[str, Any]:
    api = importlib.import_module("tensorflow.python.client.pywrap_tf_session")
    kernels: Dict[str, List[str]] = {}
    for kernel in importlib.import_module("tensorflow.python.framework.kernels").get_all_registered_kernels().kernel:
        kernels.setdefault(kernel.op, []).append(kernel.device_type)
    operations = api.TF_GetBuffer(api.TF_GetAllOpList()).hex()
    return {"version": tf.__version__, "operations": operations, "kernels": kernels, "gpus": _gpus(tf)}


def _start(tf: Any, order: Dict[str, Any]) -> Any:
    ctypes.c_int.in_dll(ctypes.CDLL(None), "tfmatrix_bridge_port").value = order["port"]
    tf.config.experimental.enable_tensor_float_32_execution(False)  # TensorFlow 1 computes in full float32
    config = tf.compat.v1.ConfigProto.FromString(bytes.fromhex(order["config"]))
    return tf.distribute.Server(order["cluster"], job_name=order["job"], config=config)


def _follow(parent: int, orders: int, heard: List[bytes], arrived: threading.Event) -> None:
    """Read the parent's orders until it ends.

    The pipe stays open if the parent has forked, so its number is watched too.
    """
    while os.getppid() == parent:
        if select.select([orders], [], [], _POLL_SECONDS)[0]:
            heard.append(os.read(orders, 1 << 16))
            if not heard[-1]:
                break
            if heard[-1].endswith(b"\n"):
                arrived.set()
    if not b"".join(heard).endswith(b"goodbye\n") and "TFMATRIX_FIRST_LOSSES" not in os.environ:
        print("tfmatrix: the program has ended abruptly, so the bridge's TensorFlow ends too.", file=sys.stderr)
    os._exit(0)


def main() -> None:
    orders, answers, parent = map(int, sys.argv[1:])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)  # the program may catch one, to save a checkpoint first
    heard: List[bytes] = []
    arrived = threading.Event()
    threading.Thread(target=_follow, args=(parent, orders, heard, arrived), daemon=True).start()
    tf = importlib.import_module("tensorflow")
    with os.fdopen(answers, "w") as output:
        print(json.dumps(_description(tf)), file=output, flush=True)
        arrived.wait()
        order = b"".join(heard).partition(b"\n")[0]
        server = None
        if order != b"goodbye":
            server = _start(tf, json.loads(order))
        print("{}", file=output, flush=True)
        server.join() if server else threading.Event().wait()


if __name__ == "__main__":
    main()
