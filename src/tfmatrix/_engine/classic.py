"""Build one stage with the classic builder, the only one that the SDK drives."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from tfmatrix._core.errors import StepError, disk_full
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.progress import Log
from tfmatrix._engine.client import ENGINE_ERRORS, Engine, explain
from tfmatrix._engine.containers import remove_container
from tfmatrix._engine.credentials import use_logins_for
from tfmatrix._engine.docker_proxies import docker_proxies
from tfmatrix._render.context import CA_FILE, Context, tar_of

_ADVICE = (
    (
        "[Cc]ertificate verif|invalid peer certificate|CERTIFICATE_VERIFY",
        "Set SSL_CERT_FILE to a CA bundle that covers the proxy or mirror.",
    ),
    (
        "Temporary failure|(Could not|Unable to) connect|dns error|Network is unreachable|error sending request",
        "The package indexes cannot be reached: set https_proxy or a mirror or, for a container, try --network host.",
    ),
    ("[Nn]o space left on device", "The engine's disk is full: try --remove, or `tfmatrix clean`."),
    (
        "[Hh]ash mismatch|conda channel has no|no version of|Version '.*' for '.*' was not found",
        "A package differs from the lock file, or is gone: see `tfmatrix lock --upgrade`.",
    ),
)


@dataclass(frozen=True)
class BuildSettings:
    host: HostSettings
    network: str | None
    timeout: float
    relayed: tuple[tuple[str, int], ...] = ()
    """The mirrors and proxies on loopback, if `network` is the host's only for their sake."""
    lacks_bridge: bool = False
    """True if `network` is the host's because the engine has no other."""

    @property
    def needs_guard(self) -> bool:
        """Return whether a step that runs a repository's code must get other settings than these."""
        return bool(self.host.secrets or self.relayed)


def build_settings(engine: Engine, host: HostSettings, network: str | None, timeout: float) -> BuildSettings:
    """Collect the mirrors, proxies and network of a build.

    Docker's own proxies count like the host's, so that their passwords are kept from a build in the same way.
    """
    host = replace(host, build_args=docker_proxies() | host.build_args)
    if network:
        return BuildSettings(host, network, timeout)
    if not engine.has_bridge:
        return BuildSettings(host, "host", timeout, lacks_bridge=True)
    return BuildSettings(host, "host" if host.on_loopback else None, timeout, relayed=host.on_loopback)


def failure(host: HostSettings, said: str, lines: Sequence[str]) -> StepError:
    """Return what went wrong, what to do about it, and the step's last lines.

    Secrets are masked last, once it is all read.
    """
    advice = next((f" {text}" for signs, text in _ADVICE if re.search(signs, " ".join([said, *lines]))), "")
    last_lines = host.redact("\n".join(["", *list(lines)[-6:]]))
    return StepError(f"{host.redact(said).rstrip().rstrip('.')}.{advice}{last_lines}")


@contextmanager
def log_for_errors(settings: BuildSettings, log: Log) -> Iterator[Log]:
    """Give a log whose last lines go into the error, if there is one."""
    lines: deque[str] = deque(maxlen=30)

    def each_line(text: str) -> None:
        lines.extend(text.splitlines())
        log(settings.host.redact(text.rstrip()))

    try:
        yield each_line
    except (StepError, *ENGINE_ERRORS) as error:
        raise disk_full(error) or failure(settings.host, explain(error), lines) from error


def build_image(
    engine: Engine,
    what: str,
    context: Context,
    settings: BuildSettings,
    log: Log,
    made: Callable[[str], None] = lambda step: None,
) -> str:
    """Build with the classic builder, and return the image's ID.

    A stream that ends with no ID is a failure. `made` is called with the image of each step.
    """
    host = settings.host
    if CA_FILE in context:
        context = context | {CA_FILE: host.ca_certificates}
    # The engine warns of arguments that a Dockerfile does not declare, except for the proxies.
    declared = context["Dockerfile"].decode()
    args = {
        name: value for name, value in host.build_args.items() if name in declared or name.lower().endswith("_proxy")
    }
    use_logins_for(declared, engine.api)
    lines: deque[str] = deque(maxlen=30)
    seen: dict[str, str] = {}
    unfinished_line = ""
    after_from = False

    def each(item: dict[str, Any]) -> None:
        nonlocal unfinished_line, after_from
        image_id = item.get("aux", {}).get("ID")
        if image_id:
            seen["image"] = image_id
        *whole, unfinished_line = (unfinished_line + item.get("stream", "")).split("\n")
        for raw in whole:  # whole lines only, so that no secret is cut in two
            line = re.sub(r"\x1b\[[0-9;]*m", "", raw).rstrip()
            match = re.fullmatch(r" ?--?-> (Running in )?([0-9a-f]{12})|(Successfully built) \w+", line)
            if match and match[3]:
                seen["done"] = ""
            elif match and match[1]:
                seen["container"] = match[2]
            elif match:
                seen["step"] = match[2]
                if not after_from:  # the image after a FROM is the base, which is not ours
                    made(match[2])
            elif line and not line.startswith(("Step ", "Removing intermediate", " ---> ")):
                lines.append(line)
            step = re.match(r"(?i)step \d+/\d+ ?: (\w+)", line)
            if step:
                after_from = step[1].upper() == "FROM"
            log(host.redact(line))

    try:
        engine.stream(
            what,
            settings.timeout,
            lambda: engine.api.build(
                fileobj=tar_of(context),  # type: ignore[arg-type]
                custom_context=True,
                decode=True,
                rm=True,
                forcerm=True,
                buildargs=args,
                use_config_proxy=False,
                network_mode=settings.network,
            ),
            each,
        )
        if "image" not in seen or "done" not in seen:  # every FROM before the last yields an ID too
            raise StepError(f"{what}: the engine's answer ended without an image")
    except BaseException as error:
        if "container" in seen:
            remove_container(engine, seen["container"])
        # Only if the engine ended the build. If we hung up, it may still add a child, which `clean` finds by this one.
        if "step" in seen and error.__cause__:
            engine.remove_untagged(seen["step"])
        if isinstance(error, StepError):
            said = re.sub(r"The command '.*' returned", "the step returned", str(error), flags=re.DOTALL)
            raise failure(host, said, lines) from error
        raise
    return seen["image"]
