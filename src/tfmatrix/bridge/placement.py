"""Which operations of a graph stay on the old TensorFlow. The two releases' own registries decide most of it."""

import importlib
import re
from typing import Any, Callable, Dict, Iterable, Set

from .child import OLD_JOB, say_once
from .cudnn_rnn import REPLACED
from .groups import Groups

_OF_THE_PROGRAM = re.compile("PyFunc|Dataset|Iterator|Optional|Table|Queue|SessionHandle|SessionTensor")
"""These call the program's Python, or feed it its data. They keep their order of examples on the old release."""
_STAYS = "stays on the old TensorFlow, on the CPU."
_OF_AN_ORDINARY_SESSION = re.compile(r"/job:localhost(/replica:0)?(/task:0)?")
"""How the full name of a device starts. Through the bridge, no GPU has such a name."""
_STRING = 7
_VARIANT = 21


def _signature(definition: Any, defaults: Dict[str, int]) -> object:
    """Return what must be equal in two definitions of an operation.

    `defaults` has the types that an older node gets, as it does not say.
    """
    return [
        [
            (defaults.get(one.type_attr) or one.type or one.type_attr, one.number_attr, one.type_list_attr, one.is_ref)
            for one in arguments
        ]
        for arguments in (definition.input_arg, definition.output_arg)
    ]


def _devices(names: Iterable[str]) -> Set[str]:
    return {one for name in names for one in ("CPU", "GPU") if name in (one, "DEFAULT")}


def _values(attribute: Any) -> Set[object]:
    """Return the types or words in an attribute."""
    return {one for one in (attribute.type, attribute.s, *attribute.list.type, *attribute.list.s) if one}


def is_alike(old: Any, new: Any, node: Callable[[], Any]) -> bool:
    """Return whether a node that was made by the old definition of its operation is right by the new one."""
    before, now = ({one.name: one for one in definition.attr} for definition in (old, new))
    added = {name: one for name, one in now.items() if name not in before}
    if _signature(old, {}) != _signature(new, {name: one.default_value.type for name, one in added.items()}):
        return False
    if any(name not in now or now[name].type != before[name].type for name in before):
        return False
    if not all(one.HasField("default_value") for one in added.values()):
        return False
    allowed = {name: [_values(side[name].allowed_values) for side in (before, now)] for name in before}
    narrowed = (name for name, (was, still) in allowed.items() if still and not (was and was <= still))
    return all(_values(node().attr[name]) <= allowed[name][1] for name in narrowed)


def _refuse_loaded_rnns(operations: Iterable[Any]) -> None:
    for operation in operations:
        if operation.type in REPLACED:
            raise NotImplementedError(
                f"The bridge cannot carry {operation.name}, a {operation.type} in a graph that was loaded from a file."
                " Build the model from its code, and restore its checkpoint."
            )


class _Placed:
    """The placement of one graph so far."""

    def __init__(self) -> None:
        self.version = 0
        self.groups = Groups()
        self.staying: Set[Any] = set()


class Placer:
    def __init__(self, about: Dict[str, Any]) -> None:
        listed = importlib.import_module("tensorflow.core.framework.op_def_pb2").OpList
        self._new = {one.name: one for one in listed.FromString(bytes.fromhex(about["operations"])).op}
        self._new_devices = {name: _devices(types) for name, types in about["kernels"].items()}
        self._old_devices: Dict[str, Set[str]] = {}
        self._alike: Set[str] = set()

    def _is_carried(self, graph: Any, kind: str, node: Callable[[], Any]) -> bool:
        if kind in self._alike:
            return True
        if kind not in self._old_devices:
            kernels = importlib.import_module("tensorflow.python.framework.kernels").get_registered_kernels_for_op(kind)
            self._old_devices[kind] = _devices(one.device_type for one in kernels.kernel)
        if kind not in self._new or not self._old_devices[kind] <= self._new_devices.get(kind, set()):
            return False
        looked = []
        alike = is_alike(graph._get_op_def(kind), self._new[kind], lambda: looked.append(kind) or node())  # type: ignore[func-returns-value]
        if alike and not looked:  # so it holds for every node
            self._alike.add(kind)
        return alike

    def _stays(self, graph: Any, kind: str, node: Callable[[], Any]) -> bool:
        if kind in graph._functions:
            return self._any_stays(graph, kind)
        if _OF_THE_PROGRAM.search(kind):
            return True
        if not self._is_carried(graph, kind, node):
            say_once(f"{kind} {_STAYS} The new one lacks it, or defines it differently.")
            return True
        called = (node().attr[one.name] for one in self._new[kind].attr if "func" in one.type)
        return any(self._any_stays(graph, one.name) for value in called for one in (value.func, *value.list.func))

    def _any_stays(self, graph: Any, function: str) -> bool:
        if function in graph._functions:
            nodes = graph._functions[function].definition.node_def
        else:
            nodes = ()
        return any(self._stays(graph, node.op, lambda: node) for node in nodes)  # noqa: B023 - it is called at once

    def _must_stay(self, graph: Any, operation: Any, staying: Set[Any]) -> bool:
        """Return whether an operation must run on the old TensorFlow.

        Paths are strings, and files are the program's business: it may have changed its folder.
        """
        kind = operation.type
        tensors = (*operation.inputs, *operation.outputs)
        has_text = any(one.dtype.base_dtype.as_datatype_enum == _STRING for one in tensors)
        return (
            (has_text and "GPU" not in self._new_devices.get(kind, ()) and kind not in graph._functions)
            or any(one.dtype.as_datatype_enum == _VARIANT and one.op in staying for one in operation.inputs)
            or self._stays(graph, kind, lambda: operation.node_def)
        )

    def place(self, graph: Any) -> None:
        """Place the operations that are new since the last call.

        TensorFlow puts the others on the new release by itself.
        """
        known = vars(graph).get("_tfmatrix") or vars(graph).setdefault("_tfmatrix", _Placed())
        if known.version == graph.version:
            return
        new = list(filter(None, map(graph._nodes_by_id.get, range(known.version + 1, graph.version + 1))))
        _refuse_loaded_rnns(new)
        known.version = graph.version
        known.groups.add(graph, new)
        for operation in new:
            if self._must_stay(graph, operation, known.staying):
                known.staying.add(operation)
        causes = {known.groups.of(operation): operation.type for operation in known.staying}
        for operation in new:
            cause = causes.get(known.groups.of(operation))
            if cause:
                operation._set_device(f"/job:{OLD_JOB}/device:CPU:0")
                if known.groups.is_in_a_loop(operation):
                    say_once(f"a loop that uses {cause} {_STAYS} It cannot be cut in two.")
            elif "GPU" in operation.device and _OF_AN_ORDINARY_SESSION.match(operation.device):
                operation._set_device(_OF_AN_ORDINARY_SESSION.sub("", operation.device))
