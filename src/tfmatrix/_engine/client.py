"""The connection to the engine, and the means to stop any step on it, by time-out or all at once."""

import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from tarfile import TarError
from typing import Any

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException, NotFound
from docker.types.daemon import CancellableStream

from tfmatrix._core.errors import TIMED_OUT, CancelledError, HostError, InputError, NoEngineError, StepError, disk_full
from tfmatrix._core.progress import Advance, Log, Meter

ENGINE_ERRORS = (DockerException, requests.RequestException, urllib3.exceptions.HTTPError, OSError)
"""The SDK lets all of these through."""

_CALL_TIMEOUT = 600
"""The limit for calls that are no step of their own. Removing a large image from a busy engine takes minutes."""


def explain(error: BaseException) -> str:
    if isinstance(error, APIError):
        return str(error.explanation or error)
    return str(error)


def _too_slow(what: str, timeout: float) -> StepError:
    return StepError(f"{what}: not done in {timeout:g} s; --timeout allows more.", TIMED_OUT)


def label(image: dict[str, Any] | None, name: str) -> str | None:
    found: str | None = (((image or {}).get("Config") or {}).get("Labels") or {}).get(name)
    return found


def _connect() -> docker.APIClient:
    try:
        api = docker.from_env(timeout=20, use_ssh_client=True).api
    except (*ENGINE_ERRORS, ValueError) as error:
        if "Permission denied" in str(error):
            raise NoEngineError(
                "No permission on the Docker socket: join the `docker` group and log in again, or use rootless Docker.",
                "engine-permission",
            ) from error
        raise NoEngineError(
            "No Docker engine answers: start Docker, or point DOCKER_HOST or the Docker context at an engine."
        ) from error
    api.timeout = _CALL_TIMEOUT
    return api


class Engine:
    def __init__(self, workspace_id: str, cancelled: threading.Event | None = None) -> None:
        self.workspace_id = workspace_id
        self.cancelled = cancelled or threading.Event()
        self._local = threading.local()
        self._stops: set[Callable[[], None]] = set()
        try:
            self.info: dict[str, Any] = self.api.info()
        except ENGINE_ERRORS as error:
            raise HostError(f"The Docker engine does not answer: {explain(error)}") from error
        system = f"{self.info['OSType']}/{self.info['Architecture']}"
        if system not in ("linux/x86_64", "linux/amd64"):
            raise HostError(
                f"TensorFlow's GPU wheels are for Linux on x86-64, and this engine is {system}:"
                " point DOCKER_HOST at an x86-64 engine."
            )

    @property
    def api(self) -> docker.APIClient:
        """Return this thread's client. The SDK makes no promise about sharing one between threads."""
        if not hasattr(self._local, "api"):
            self._local.api = _connect()
        api: docker.APIClient = self._local.api
        return api

    @property
    def containerd_store(self) -> bool:
        return any("containerd" in value for _, value in self.info.get("DriverStatus") or ())

    @property
    def is_podman(self) -> bool:
        return "BuildahVersion" in self.info

    @property
    def is_rootless(self) -> bool:
        return "rootless" in str(self.info.get("SecurityOptions"))

    @property
    def security_options(self) -> list[str]:
        """Return the options for a container that gets GPUs or the user's directories. SELinux would deny it both."""
        if "selinux" not in str(self.info.get("SecurityOptions")):
            return []
        return ["label=disable"]

    @property
    def is_local(self) -> bool:
        return bool(self.api.base_url == "http+docker://localhost")

    @property
    def has_bridge(self) -> bool:
        """Return whether the engine has a bridge network.

        An engine started with --bridge=none gives containers no network unless they ask for the host's.
        """
        return bool(self.api.networks(filters={"driver": "bridge"}))

    def cancel(self) -> None:
        self.cancelled.set()
        for stop in list(self._stops):
            stop()

    @contextmanager
    def step(self, what: str, timeout: float, stop: Callable[[], object]) -> Iterator[None]:
        """Run one step. At the timeout or on `cancel`, call `stop` from another thread and raise the matching error."""
        stopped = threading.Event()

        def interrupt() -> None:
            stopped.set()
            with suppress(*ENGINE_ERRORS, HostError):
                stop()

        timer = threading.Timer(timeout, interrupt)
        timer.daemon = True
        self._stops.add(interrupt)
        try:
            if self.cancelled.is_set():
                raise CancelledError("Interrupted.")
            timer.start()
            yield
        except (*ENGINE_ERRORS, StepError, TarError) as error:
            if not stopped.is_set():
                if isinstance(error, StepError):
                    code = error.code
                else:
                    code = ""
                raise disk_full(error) or StepError(f"{what}: {explain(error)}", code) from error
        finally:
            timer.cancel()
            self._stops.discard(interrupt)
        if self.cancelled.is_set():
            raise CancelledError("Interrupted.")
        if stopped.is_set():
            raise _too_slow(what, timeout)

    def stream(
        self,
        what: str,
        timeout: float,
        start: Callable[[], Iterator[dict[str, Any]]],
        each: Callable[[dict[str, Any]], None],
    ) -> None:
        """Follow a build or a pull, whose errors arrive as items of a 200 response."""
        responses: list[requests.Response] = []
        late = threading.Event()

        def hang_up() -> None:
            late.set()
            for response in responses:
                CancellableStream(iter(()), response).close()

        self.api.hooks["response"].append(lambda response, **_: responses.append(response))
        try:
            with self.step(what, timeout, hang_up):
                for item in start():
                    if late.is_set():  # stopped before the response had come, or over SSH, where it cannot be cut
                        break
                    problem = item.get("errorDetail", {}).get("message") or item.get("error") or item.get("message")
                    if problem:
                        raise StepError(problem)
                    each(item)
        finally:
            self.api.hooks["response"].pop()
            for response in responses:
                response.close()

    def run_here(self, what: str, timeout: float, command: list[str], log: Log, **options: Any) -> int:
        """Run a program on the host as a step, and return its exit status. Its children end with it."""
        options |= {"stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT, "errors": "replace", "start_new_session": True}
        with Popen(command, **options) as process:
            stop = partial(os.killpg, process.pid, signal.SIGTERM)
            if self.cancelled.is_set():
                stop()
            with self.step(what, timeout, stop):
                for line in process.stdout or ():
                    log(line)
        return process.returncode

    def stoppable(self, meter: Meter, timeout: float) -> Meter:
        """Return a meter that ends its step at the time-out, or when the run is cancelled."""

        @contextmanager
        def show(text: str, total: int) -> Iterator[Advance]:
            deadline = time.monotonic() + timeout

            def advance_or_stop(count: int) -> None:
                if time.monotonic() > deadline:
                    raise _too_slow(text, timeout)
                if self.cancelled.is_set():
                    raise CancelledError("Interrupted.")
                advance(count)

            with meter(text, total) as advance:
                yield advance_or_stop

        return show

    def inspect(self, reference: str) -> dict[str, Any] | None:
        try:
            image: dict[str, Any] = self.api.inspect_image(reference)  # type: ignore[no-untyped-call]
        except NotFound:
            return None
        return image

    def named_image(self, reference: str) -> dict[str, Any]:
        """Inspect an image by a reference that a user typed."""
        try:
            image = self.inspect(reference)
            if image:
                return image
        except APIError as error:
            raise InputError(f"{reference!r} is not an image reference: {error.explanation}") from error
        raise InputError(f"There is no image {reference} on this engine; pull or build it first.")

    def image_id(self, reference: str | None) -> str | None:
        image = None
        if reference:
            image = self.inspect(reference)
        return image["Id"] if image else None

    def tag(self, image_id: str, reference: str) -> None:
        repository, _, tag = reference.rpartition(":")
        self.api.tag(image_id, repository, tag, force=True)

    def tags(self, repository: str) -> list[str]:
        """List a repository's tags on the engine. Podman writes a short name out in full."""
        full = (tag for image in self.api.images() for tag in image.get("RepoTags") or ())
        listed = (re.sub(r"^(localhost|docker\.io/library)/", "", tag) for tag in full)
        return [tag for tag in listed if tag.startswith(f"{repository}:")]

    def dangling(self) -> dict[str, str]:
        """Return the parent of each image that has no tag and no child."""
        images = self.api.images(filters={"dangling": True})
        return {image["Id"]: image.get("ParentId") or "" for image in images}

    def remove(self, reference: str) -> bool:
        """Remove an image, but never by force: an image that a container or another image uses stays."""
        try:
            self.api.remove_image(reference)
        except APIError:
            return False
        return True

    def remove_untagged(self, image_id: str) -> bool:
        image = self.inspect(image_id)
        return bool(image and not image["RepoTags"] and self.remove(image_id))


@contextmanager
def engine_errors() -> Iterator[None]:
    """Turn an engine's failure outside any cell's step into an error that ends the run."""
    try:
        yield
    except ENGINE_ERRORS as error:
        if type(error).__module__ == "builtins":  # a file of ours, not the engine
            raise
        raise HostError(f"The Docker engine failed: {explain(error)}") from error
