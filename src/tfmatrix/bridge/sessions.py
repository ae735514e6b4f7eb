"""Make TensorFlow 1's sessions compute on the new TensorFlow, and show the program that one's GPUs.

Each session joins a cluster of two. The old release, in this process, is the master: it places and cuts the graph.
"""

import ctypes
import importlib
import os
import threading
from typing import Any, Dict, List, Optional

from .child import NEW_JOB, OLD_JOB, Child, free_ports, say
from .own_user import guard_port
from .placement import Placer

_M_ARENA_MAX = -8
_FOR_THE_PROCESS = ("gpu_options", "device_count", "intra_op_parallelism_threads", "inter_op_parallelism_threads")
"""As in TensorFlow 1, the first session settles these."""


def _module(name: str) -> Any:
    return importlib.import_module("tensorflow." + name)


def _config(**fields: object) -> Any:
    return _module("core.protobuf.config_pb2").ConfigProto(**fields)


class _Bridge:
    """It starts as late as it can, since a program may first set CUDA_VISIBLE_DEVICES, or fork."""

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
        """Those that a session with this configuration has."""
        every = list(self.child.about["gpus"])
        visible = self._visible if self._server or config is None else config.gpu_options.visible_device_list
        chosen = [every[int(index)] for index in visible.split(",") if index and int(index) < len(every)]
        return (chosen if visible else every)[: config.device_count.get("GPU") if config else None]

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
    start, extend = base.__init__, base._extend_graph

    def start_session(self: Any, target: str = "", graph: Any = None, config: Any = None) -> None:
        given = _module("python.eager.context").context().config if config is None and not target else config
        self._is_bridged = not target and isinstance(given, type(_config()))  # else TensorFlow says what is wrong
        if self._is_bridged and given.device_count.get("GPU") == 0 and bridge.child.about["gpus"]:
            self._is_bridged = False  # it refuses the GPUs that the server has
        if self._is_bridged:
            target, config = bridge.target(given), _config(isolate_session_state=True)  # its variables end with it
            config.MergeFrom(given)
            rewrites = config.graph_options.rewrite_options
            rewrites.remapping = rewrites.layout_optimizer = rewrites.OFF  # they make private operations, which changed
        start(self, target, graph, config)

    def extend_graph(self: Any) -> None:
        with self._graph._session_run_lock():
            if self._is_bridged:
                bridge.place(self._graph)
            extend(self)

    base.__init__, base._extend_graph = start_session, extend_graph


def _patch_lists_of_devices(bridge: _Bridge) -> None:
    """In 1.15, pywrap_tensorflow under its own name is a second copy, which nothing uses."""
    api, attributes = (
        _module("python.eager.context").pywrap_tensorflow,
        _module("core.framework.device_attributes_pb2").DeviceAttributes,
    )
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
        return [
            *own_devices(session_config=_config(device_count={"GPU": 0})),
            *(gpu.SerializeToString() for gpu in gpus),
        ]

    def list_physical_devices() -> List[bytes]:
        gpus = range(len(bridge.child.about["gpus"]))
        return [b"/physical_device:CPU:0", *(b"/physical_device:GPU:%d" % index for index in gpus)]

    api.list_devices, api.TF_ListPhysicalDevices = list_devices, list_physical_devices


def _patch_cudnn_rnn() -> None:
    """cuDNN 9 refuses an RNN that has no sequence lengths."""
    operations, arrays = _module("python.ops.gen_cudnn_rnn_ops"), _module("python.ops.array_ops")

    def with_lengths(input: Any, input_h: Any, input_c: Any, params: Any, **options: Any) -> Any:
        shape = arrays.shape(input)
        return operations.cudnn_rnnv3(input, input_h, input_c, params, arrays.fill([shape[1]], shape[0]), **options)

    operations.cudnn_rnn = lambda *inputs, **options: with_lengths(*inputs, **options)[:4]
    operations.cudnn_rnnv2 = with_lengths


def _share_freed_memory() -> None:
    """The master copies the graph for each new set of fetches, on a new thread. With glibc's many heaps, each copy
    of a large graph can leave its memory behind in another."""
    if "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


def patch() -> None:
    _share_freed_memory()
    bridge = _Bridge()
    _patch_sessions(bridge)
    _patch_lists_of_devices(bridge)
    _patch_cudnn_rnn()
