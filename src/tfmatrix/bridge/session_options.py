"""A program's session options, as a session across two processes can take them."""

import importlib
from typing import Any

from .child import say_once


def for_the_bridge(given: Any) -> Any:
    """Return a copy of the session's options for the bridge.

    Each change that could show in speed or numbers is reported.
    """
    config = importlib.import_module("tensorflow.core.protobuf.config_pb2").ConfigProto()
    config.isolate_session_state = True  # its variables end with it
    config.MergeFrom(given)
    config.use_per_session_threads = False  # the threads are the new TensorFlow's
    graph = config.graph_options
    rewrites = config.graph_options.rewrite_options
    rewrites.remapping = rewrites.layout_optimizer = rewrites.OFF  # they make private operations, which changed

    if graph.place_pruned_graph:  # the master places the whole graph, so a part that never runs must not stop it
        graph.place_pruned_graph = False
        config.allow_soft_placement = True
    if graph.optimizer_options.global_jit_level > 0:
        graph.optimizer_options.global_jit_level = graph.optimizer_options.OFF
        say_once("the bridge cannot carry global_jit_level, so the graph runs without XLA.")
    if rewrites.auto_mixed_precision in (rewrites.ON, rewrites.AGGRESSIVE):
        rewrites.auto_mixed_precision = rewrites.OFF
        say_once("the bridge cannot carry automatic mixed precision, so the graph runs in float32.")
    return config
