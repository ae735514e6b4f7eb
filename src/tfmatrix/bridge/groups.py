"""The operations of a graph that must run in one process: those that share a variable or a resource, and loops.

The two releases number a loop's frames differently, so a loop that was cut between them would wait for ever.
"""

from typing import Any, Dict, List, Sequence

_RESOURCE = 20
_ENTERS = ("Enter", "RefEnter")
_EXITS = ("Exit", "RefExit")


def _sources(operation: Any) -> List[Any]:
    return [*(tensor.op for tensor in operation.inputs), *operation.control_inputs]


class Groups:
    def __init__(self) -> None:
        self._leaders: Dict[Any, Any] = {}
        self._depths: Dict[Any, int] = {}
        """For each operation in a loop: how many loops its results are in."""

    def of(self, operation: Any) -> Any:
        """Return the operation that stands for this one's group."""
        while self._leaders.get(operation, operation) is not operation:
            above = self._leaders[operation]
            self._leaders[operation] = self._leaders.get(above, above)
            operation = above
        return operation

    def is_in_a_loop(self, operation: Any) -> bool:
        return operation in self._depths

    def _join(self, one: Any, other: Any) -> None:
        self._leaders[self.of(one)] = self.of(other)

    def _find_loops(self, new: Sequence[Any]) -> None:
        """Group the operations of each while loop.

        Each Enter counts as an outermost one, until it is reached from inside another loop.
        """
        users: Dict[Any, List[Any]] = {}
        for operation in new:
            for source in _sources(operation):
                users.setdefault(source, []).append(operation)
        waiting = [source for source in users if self._depths.get(source)]
        enters = [operation for operation in reversed(new) if operation.type in _ENTERS]
        while waiting or enters:
            if not waiting:
                enter = enters.pop()
                if enter in self._depths:
                    continue
                self._depths[enter] = 1
                waiting.append(enter)
            source = waiting.pop()
            for user in users.get(source, ()):
                self._join(user, source)
                depth = self._depths[source] + (user.type in _ENTERS) - (user.type in _EXITS)
                if depth > self._depths.get(user, -1):
                    self._depths[user] = depth
                    if depth:
                        waiting.append(user)

    def add(self, graph: Any, new: Sequence[Any]) -> None:
        self._find_loops(new)
        for operation in new:
            for tensor, taken_as in zip(operation.inputs, operation._input_types):
                if taken_as._is_ref_dtype or taken_as.as_datatype_enum == _RESOURCE:
                    self._join(operation, tensor.op)
            for name in operation.colocation_groups():
                self._join(operation, graph._nodes_by_name.get(name.decode()[len("loc:@") :], operation))
