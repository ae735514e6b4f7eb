"""A user's command, with the mounts, ports and variables that it is to get."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tfmatrix._core.workspace import Workspace
from tfmatrix._environment.container_options import Mount


@dataclass(frozen=True)
class Invocation:
    workspace: Workspace
    command: Sequence[str] = ()
    mounts: Sequence[Mount] = ()
    ports: Sequence[str] = ()
    """Each is an option of `docker run`."""
    variables: Sequence[str] = ()
    """Each is NAME=VALUE, or a NAME alone to pass on the user's own value. A later one wins."""
    needs_gpu: bool = False
    own_variables: Mapping[str, str] = field(default_factory=dict)
    """The variables that tfmatrix sets for this command. The user's `variables` win over them."""
    result_file: str = ""
    """A file that the command writes, and that is read when it has ended."""

    @property
    def variable_values(self) -> dict[str, str]:
        """Return the value that each of the user's variables gets. A name that the user has not set is left out."""
        last = {text.partition("=")[0]: text for text in self.variables}
        values = {}
        for name, text in last.items():
            if "=" in text:
                values[name] = text.partition("=")[2]
            elif name in os.environ:
                values[name] = os.environ[name]
        return values

    @property
    def python_path(self) -> str:
        """Return the PYTHONPATH that the user gave with -e, if any."""
        return self.variable_values.get("PYTHONPATH", "")
