"""For `run --compare`: seed a program, note its first losses, and end it.

A loss is whatever the program asks for the gradient of. Each is a line in the file TFMATRIX_FIRST_LOSSES.
"""

import importlib
import multiprocessing
import os
import random
import signal
import sys
from contextlib import ExitStack, suppress
from typing import Any, Callable, Dict, List, Tuple

from .after_import import after_import
from .seeds import seed_gym, seed_numpy, seed_tensorflow

STEPS = 10
ENOUGH = 86
"""The exit status of a program that was ended after so many steps."""


def _module(name: str) -> Any:
    return importlib.import_module("tensorflow.python." + name)


def _noted() -> int:
    with suppress(OSError), open(os.environ["TFMATRIX_FIRST_LOSSES"]) as file:
        return len(file.readlines())
    return 0


def _end_if_enough() -> None:
    if _noted() >= STEPS:
        for worker in multiprocessing.active_children():
            worker.terminate()
        sys.stdout.flush()
        os._exit(ENOUGH)


def _note(*parts: Any) -> bool:
    numpy = importlib.import_module("numpy")
    with open(os.environ["TFMATRIX_FIRST_LOSSES"], "a") as file:
        print(repr(sum(float(numpy.mean(part, dtype="float64")) for part in parts)), file=file)
    _end_if_enough()
    return True


class _Graphs:
    """A watcher of TensorFlow 1's graphs. A step is a run that needs a gradient, and its loss is then fetched too."""

    def __init__(self) -> None:
        self._made: List[Tuple[List[Any], List[Any]]] = []
        self._known: Dict[object, List[Any]] = {}

    def watch(self, gradients: Callable[..., List[Any]]) -> Callable[..., List[Any]]:
        def watched(ys: Any, *others: Any, **options: Any) -> List[Any]:
            found = gradients(ys, *others, **options)
            losses = [_module("framework.ops").convert_to_tensor(one) for one in _module("util.nest").flatten(ys)]
            if all(loss.graph.is_fetchable(loss.op) for loss in losses):
                self._made.append((losses, [one.op for one in found if one is not None]))
                self._known.clear()
            return found

        return watched

    def losses_of(self, graph: Any, fetches: Any) -> List[Any]:
        elements = map(graph.as_graph_element, fetches)
        roots = frozenset(getattr(one, "op", one) for one in elements)
        if roots not in self._known:
            needed = set(roots)
            waiting = list(roots)
            while waiting:
                operation = waiting.pop()
                new = {*(one.op for one in operation.inputs), *operation.control_inputs} - needed
                needed |= new
                waiting += new
            used = (losses for losses, gradients in reversed(self._made) if needed.intersection(gradients))
            self._known[roots] = next(used, [])
        return self._known[roots]


def _watch_sessions() -> None:
    graphs = _Graphs()
    helper = _module("ops.gradients_util")
    sessions = _module("client.session")
    helper._GradientsHelper = graphs.watch(helper._GradientsHelper)
    run = sessions.BaseSession._run
    make_callable = sessions.BaseSession._make_callable_from_options

    def run_with_loss(session: Any, handle: Any, fetches: Any, *others: Any) -> Any:
        with session.graph.as_default():
            asked = sessions._FetchMapper.for_fetch(fetches).unique_fetches()
        losses = []
        if not handle:
            losses = graphs.losses_of(session.graph, asked)
        if not losses:
            return run(session, handle, fetches, *others)
        results, values = run(session, handle, [fetches, losses], *others)
        _note(*values)
        return results

    def callable_with_loss(session: Any, options: Any) -> Any:
        count = len(options.fetch)
        losses = graphs.losses_of(session.graph, [*options.fetch, *options.target])
        names = list(options.fetch) + [loss.name for loss in losses if loss.name not in options.fetch]
        options.fetch.extend(names[count:])
        step = make_callable(session, options)

        def step_with_loss(*arguments: Any, **named: Any) -> Any:
            results = step(*arguments, **named)
            _note(*(results[names.index(loss.name)] for loss in losses))
            return results[:count]

        return step_with_loss if losses else step

    sessions.BaseSession._run = run_with_loss
    sessions.BaseSession._make_callable_from_options = callable_with_loss


def _watch_tapes() -> None:
    tape = _module("eager.backprop").GradientTape
    ops = _module("framework.ops")
    flatten = _module("util.nest").flatten
    gradient = tape.gradient

    def gradient_with_loss(self: Any, target: Any, sources: Any, *others: Any, **options: Any) -> Any:
        if any(hasattr(source, "assign") for source in flatten(sources)):  # and not by an input, as for a penalty
            losses = list(map(ops.convert_to_tensor, flatten(target)))
            graph = ops.get_default_graph()
            if _module("eager.context").executing_eagerly():
                _note(*(loss.numpy() for loss in losses))
            elif graph.building_function and not _module("ops.control_flow_util").GraphOrParentsInXlaContext(graph):
                with self.stop_recording() if self._recording else ExitStack():
                    _module("ops.script_ops").numpy_function(_note, losses, _module("framework.dtypes").bool)
        return gradient(self, target, sources, *others, **options)

    tape.gradient = gradient_with_loss


def _watch_keras_functions(backend: Any) -> None:
    """Record the losses of Keras's backend functions. Keras 2.3 on TensorFlow 2 uses neither a tape nor a session."""
    kind = getattr(backend, "EagerExecutionFunction", None)
    if kind:
        call = kind.__call__

        def call_and_note(function: Any, inputs: Any) -> Any:
            results = call(function, inputs)
            if function.name == "train_function":
                _note(results[0])
            return results

        kind.__call__ = call_and_note


def _watch_tensorflow(module: Any) -> None:
    seed_tensorflow()
    _watch_sessions()
    _watch_tapes()
    _watch_keras_functions(sys.modules.get("tensorflow.python.keras.backend"))


def start() -> None:
    _end_if_enough()  # a shell script may go on to its next program
    signal.alarm(int(os.environ["TFMATRIX_TRIAL_SECONDS"]))  # a program whose steps are not seen might run for days
    random.seed(0)
    after_import(r"numpy\.random", seed_numpy)
    after_import(r"gym(nasium)?\.utils\.seeding", seed_gym)
    after_import("tensorflow", _watch_tensorflow)
