"""The mounts, ports and variables under `run` in a matrix file. The file may be a stranger's, so some need consent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tfmatrix._core.errors import InputError
from tfmatrix._core.stored import read_cache, write_json
from tfmatrix._run.container_options import published, volume
from tfmatrix._run.run_command import Invocation


def with_saved(invocation: Invocation, saved: Mapping[str, Sequence[str]], agrees: Callable[[str], bool]) -> Invocation:
    """What the user typed comes last, and wins. Consent is for what a path leads to, as a link can change."""
    workspace = invocation.workspace
    mounts = [volume(text, workspace.matrix_file.parent) for text in saved["volumes"]]
    ports = [port for port in map(published, saved["ports"]) if port not in invocation.ports]
    reaching_out = {
        *(f"mount {one.source} at {one.target}{', read-only' * one.read_only}" for one in mounts),
        *(f"open {port.partition('=')[2]} to other machines" for port in ports if "=127.0.0.1:" not in port),
        *(f"pass on your variable {text}" for text in saved["env"] if "=" not in text),
    }
    allowed = set(read_cache(file := workspace.state / "allowed.json").get("allowed", ()))
    if new := sorted(reaching_out - allowed):
        asked = "".join(f"\n  {ascii(text)[1:-1]}" for text in new)
        if not agrees(f"{workspace.matrix_file} asks to:{asked}\n"):
            raise InputError(f"{workspace.matrix_file} asks to:{asked}\nIf you trust it, give --allow-saved once.")
        write_json(file, {"allowed": sorted(allowed | reaching_out)})
    return replace(
        invocation,
        mounts=[*mounts, *invocation.mounts],
        ports=[*ports, *invocation.ports],
        variables=[*saved["env"], *invocation.variables],
    )
