"""Make TensorFlow 1's sessions compute on the new TensorFlow, and show the program that one's GPUs.

Each session joins a cluster of two. The old release, in this process, is the master: it places and cuts the graph.
"""

import ctypes
import importlib
import os
import threading
from contextlib import contextmanager
from typing import Any, Dict, Iterator, List, Optional

from .after_import import after_import
from .child import NEW_JOB, OLD_JOB, Child, free_ports, say, say_once
from .cudnn_rnn import patch_cudnn_rnn
from .own_user import guard_port
from .placement import Placer
from .session_options import for_the_bridge

_M_ARENA_MAX = -8
_MOST_BYTES = 2**31 - 2**20
"""A tensor goes between the processes in one protobuf message."""
_FOR_THE_PROCESS = ("gpu_options", "device_count", "intra_op_parallelism_threads", "inter_op_parallelism_threads")
"""As in TensorFlow 1, the first session settles these."""


def _module(name: str) -> Any:
    return importlib.import_module("tensorflow." + name)


def _config(**fields: object) -> Any:
    return _module("core.protobuf.config_pb2").ConfigProto(**fields)


@contextmanager
def _hidden_gpus() -> Iterator[None]:
    """Hide the GPUs from the old TensorFlow.

    Whatever device_count says, the old TensorFlow opens every GPU for XLA, and dies if one is taken.
    """
    before = os.environ.get("CUDA_VISIBLE_DEVICES")
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    try:
        yield
    finally:
        del os.environ["CUDA_VISIBLE_DEVICES"]
        if before is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = before


def _refuse_if_too_large(name: str, size: int) -> None:
    if size > _MOST_BYTES:
        raise ValueError(
            f"The bridge cannot carry a tensor of over 2 GB, and {name} has {size / 1e9:.1f} GB. Feed or fetch it in"
            " parts. To fill a large variable, feed slices of its rows to tf.scatter_update."
        )


def _refuse_large_tensors(fetches: List[Any], feeds: Dict[Any, Any]) -> None:
    """Refuse a tensor over 2 GB, on which the program would abort.

    A tensor that stays on the old TensorFlow may be larger.
    """
    for tensor, value in feeds.items():
        if value.nbytes > _MOST_BYTES:
            if hasattr(tensor, "deref"):
                tensor = tensor.deref()
            if any(OLD_JOB not in user.device for user in tensor.consumers()):
                _refuse_if_too_large(tensor.name, value.nbytes)
    for tensor in fetches:
        if OLD_JOB not in tensor.device and tensor.dtype.is_numpy_compatible:
            _refuse_if_too_large(tensor.name, (tensor.shape.num_elements() or 0) * tensor.dtype.size)


class _Bridge:
    """The link to the server.

    It starts as late as it can, since a program may first set CUDA_VISIBLE_DEVICES, or fork.
    """

    def __init__(self) -> None:
        self._turn = threading.RLock()
        self._child: Optional[Child] = None
        self._server: Any = None
        self._visible = ""

    @property
    def child(self) -> Child:
        with self._turn:
            if self._child and self._child.parent != os.getpid() and self._server:
                raise RuntimeError("The bridge cannot be used in a process that was forked after a session was made.")
            if not self._child or self._child.parent != os.getpid():
                self._child = Child()
                self._placer = Placer(self._child.about)
            return self._child

    def gpus(self, config: Any = None) -> List[Dict[str, Any]]:
        """Return the GPUs that a session with this configuration has."""
        every = list(self.child.about["gpus"])
        if self._server or config is None:
            visible = self._visible
        else:
            visible = config.gpu_options.visible_device_list
        chosen = [every[int(index)] for index in visible.split(",") if index and int(index) < len(every)]
        if not visible:
            chosen = every
        if not config:
            return chosen
        return chosen[: config.device_count.get("GPU")]

    def target(self, config: Any) -> str:
        with self._turn:
            child = self.child
            if not self._server:
                new, old = free_ports()
                cluster = {NEW_JOB: [f"127.0.0.1:{new}"], OLD_JOB: [f"127.0.0.1:{old}"]}
                guard_port(old)
                own = _config(**{name: getattr(config, name) for name in _FOR_THE_PROCESS})
                child.start_server(cluster, new, own.SerializeToString())
                server = _module("python.training.server_lib").Server
                with _hidden_gpus():
                    self._server = server(cluster, job_name=OLD_JOB, config=_config(device_count={"GPU": 0}))
                self._visible = config.gpu_options.visible_device_list
                where = " and ".join("the " + gpu["name"] for gpu in self.gpus(config)) or "the CPU"
                say(f"the bridge computes with TensorFlow {child.about['version']}, on {where}.")
                if self.gpus(config):
                    say('if the old TensorFlow says that a GPU "was not registered", that does no harm.')
            target: str = (
                self._server.target.decode() if isinstance(self._server.target, bytes) else self._server.target
            )
            return target

    def place(self, graph: Any) -> None:
        with self._turn:
            self._placer.place(graph)


def _patch_sessions(bridge: _Bridge) -> None:
    base = _module("python.client.session").BaseSession
    start = base.__init__
    extend = base._extend_graph
    run = base._do_run

    def start_session(self: Any, target: str = "", graph: Any = None, config: Any = None) -> None:
        if config is None and not target:
            given = _module("python.eager.context").context().config
        else:
            given = config
        self._is_bridged = not target and isinstance(given, type(_config()))  # else TensorFlow says what is wrong
        if self._is_bridged and given.device_count.get("GPU") == 0 and bridge.child.about["gpus"]:
            self._is_bridged = False  # it refuses the GPUs that the server has
        if self._is_bridged:
            target = bridge.target(given)
            config = for_the_bridge(given)
        if self._is_bridged:
            start(self, target, graph, config)
        else:
            with _hidden_gpus():
                start(self, target, graph, config)

    def extend_graph(self: Any) -> None:
        with self._graph._session_run_lock():
            if self._is_bridged:
                bridge.place(self._graph)
            extend(self)

    def do_run(self: Any, handle: Any, targets: Any, fetches: Any, feeds: Any, *others: Any) -> Any:
        if self._is_bridged:
            self._extend_graph()
            _refuse_large_tensors(fetches, feeds)
        return run(self, handle, targets, fetches, feeds, *others)

    base.__init__ = start_session
    base._extend_graph = extend_graph
    base._do_run = do_run


def _patch_lists_of_devices(bridge: _Bridge) -> None:
    """Make TensorFlow's lists of devices show the server's GPUs.

    In 1.15, pywrap_tensorflow under its own name is a second copy, which nothing uses.
    """
    api = _module("python.eager.context").pywrap_tensorflow
    attributes = _module("core.framework.device_attributes_pb2").DeviceAttributes
    own_devices = api.list_devices

    def list_devices(session_config: Any = None) -> List[bytes]:
        about = "device: {0}, name: {name}, pci bus id: 0000:00:00.0, compute capability: {capability}"
        gpus = (
            attributes(
                name=f"/device:GPU:{index}",
                device_type="GPU",
                memory_limit=gpu["memory"],
                physical_device_desc=about.format(index, **gpu),
            )
            for index, gpu in enumerate(bridge.gpus(session_config))
        )
        with _hidden_gpus():
            own = own_devices(session_config=_config(device_count={"GPU": 0}))
        return [*own, *(gpu.SerializeToString() for gpu in gpus)]

    def list_physical_devices() -> List[bytes]:
        gpus = range(len(bridge.child.about["gpus"]))
        return [b"/physical_device:CPU:0", *(b"/physical_device:GPU:%d" % index for index in gpus)]

    api.list_devices = list_devices
    api.TF_ListPhysicalDevices = list_physical_devices


def _patch_memory_statistics(operations: Any) -> None:
    """Keep the memory statistics working. Only the old TensorFlow has these operations, and only for a GPU."""

    def zero(name: Any = None) -> Any:
        say_once("the bridge cannot carry tf.contrib.memory_stats, so the bytes in use are given as 0.")
        return _module("python.framework.constant_op").constant(0, "int64", name=name or "BytesInUse")

    operations.bytes_in_use = operations.max_bytes_in_use = zero


def _share_freed_memory() -> None:
    """Make glibc use one heap.

    The master copies the graph for each new set of fetches, on a new thread. With glibc's many heaps, each copy of a
    large graph can leave its memory behind in another.
    """
    if "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


def patch() -> None:
    _share_freed_memory()
    bridge = _Bridge()
    _patch_sessions(bridge)
    _patch_lists_of_devices(bridge)
    patch_cudnn_rnn()
    after_import(r"tensorflow\w*\.contrib\.memory_stats\.ops\.gen_memory_stats_ops", _patch_memory_statistics)
