"""Run jobs on Kubernetes through kubectl, which has the user's settings and their cloud's login."""

import json
import time
import uuid
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from itertools import count

from tfmatrix._cluster import kubernetes_objects as objects
from tfmatrix._cluster.commands import Cleaner, ask, require_programs
from tfmatrix._cluster.kubernetes_kinds import kinds_of, named_kind
from tfmatrix._cluster.kubernetes_objects import CONTAINER, JOB_LABEL, RUN_LABEL, Json
from tfmatrix._cluster.kubernetes_states import job_state
from tfmatrix._cluster.scheduler import QUOTA, ClusterOptions, GpuKind, JobRequest, JobState, choose_kinds
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.progress import Note

_SECONDS_TO_REUSE_EVENTS = 3


def _settings(options: ClusterOptions) -> dict[str, str]:
    """Return the context and the namespace. They are fixed now, as the user may switch to others during the run."""
    settings = {"context": options.context, "namespace": options.namespace}
    named = [f"--context={options.context}"] if options.context else []
    with suppress(HostError):  # inside a pod, kubectl needs no context
        (context,) = json.loads(ask(["kubectl", *named, "config", "view", "--minify", "-o=json"]))["contexts"]
        namespace = options.namespace or context["context"].get("namespace") or "default"
        settings = {"context": context["name"], "namespace": namespace}
    return {name: value for name, value in settings.items() if value}


class Kubernetes:
    longest_pause = 2.0

    def __init__(self, options: ClusterOptions, note: Note) -> None:
        objects.tolerations(options)  # bad input is reported first
        objects.users_labels(options)
        require_programs("Validating on Kubernetes", "kubectl")
        settings = _settings(options)
        self.place = ", ".join(["Kubernetes", *(f"{name} {value}" for name, value in settings.items())])
        self._options = options
        self._kubectl = ["kubectl", *(f"--{name}={value}" for name, value in settings.items())]
        self._run = uuid.uuid4().hex[:12]
        self._of_this_run = f"--selector={RUN_LABEL}={self._run}"
        self._numbers = count(1)
        self._events: dict[str, tuple[float, list[Json]]] = {}
        self.states(())  # a cluster that does not answer, or a missing right, is reported before any job starts
        self._cleaner = Cleaner([[*self._kubectl, "delete", "jobs", self._of_this_run, "--wait=false"]], note)

    def _list(self, *arguments: str) -> list[Json]:
        return list(json.loads(ask([*self._kubectl, "get", *arguments, "-o=json"]))["items"])

    def _create(self, manifest: Json, output: str) -> str:
        return ask([*self._kubectl, "create", "--validate=false", "-f=-", f"-o={output}"], json.dumps(manifest))

    def kinds(self) -> list[GpuKind]:
        names = self._options.kinds
        named = {name: named_kind(name) for name in names}
        try:
            found = kinds_of(self._list("nodes"))
        except HostError as error:
            if not names:
                raise HostError(f"The nodes cannot be listed, so name each kind of GPU with --kind. {error}") from None
            return list(dict.fromkeys(named.values()))
        if not names:
            return found
        by_label = [kind for name, kind in named.items() if "=" in name]
        advice = " For nodes that an autoscaler has yet to start, give --kind LABEL=VALUE."
        return [*choose_kinds(found, [name for name in named if "=" not in name], advice), *by_label]

    def submit(self, request: JobRequest, lifetime: float) -> str:
        name = f"tfmatrix-{self._run}-{next(self._numbers)}"
        parts = objects.split_bundle(name, request.make_bundle())
        try:
            job = self._create(objects.job_object(name, self._run, request, self._options, [*parts], lifetime), "json")
            self._create(objects.config_maps(json.loads(job), parts), "name")
        except HostError as error:
            with suppress(HostError):
                self.remove([name])
            raise StepError(str(error), QUOTA if "exceeded quota" in str(error) else "job-refused") from None
        return name

    def _last_event(self, job: str, selector: str) -> str:
        asked_at, events = self._events.get(selector, (0, []))
        if time.monotonic() > asked_at + _SECONDS_TO_REUSE_EVENTS or selector.endswith("Preempted"):
            with suppress(HostError):  # events only add the cause, so the right to list them is optional
                events = self._list("events", f"--field-selector={selector}")
            self._events[selector] = time.monotonic(), events
        ours = [one for one in events if f"{one['involvedObject'].get('name')}-".startswith(f"{job}-")]
        # "Error: ImagePullBackOff" only repeats the pod's state.
        messages = [one.get("message", "") for one in ours if not one.get("message", "").startswith("Error: ")]
        return "".join(messages[-1:])

    def states(self, names: Collection[str]) -> dict[str, JobState]:
        listed = self._list("jobs,pods", self._of_this_run)
        found = {(one["kind"], one["metadata"]["labels"].get(JOB_LABEL)): one for one in listed}
        return {
            name: job_state(found.get(("Job", name)), found.get(("Pod", name)), partial(self._last_event, name))
            for name in names
        }

    def output(self, name: str) -> str:
        return ask([*self._kubectl, "logs", f"--selector={JOB_LABEL}={name}", f"--container={CONTAINER}", "--tail=-1"])

    def remove(self, names: Collection[str]) -> None:
        ask([*self._kubectl, "delete", "jobs", *names, "--wait=false", "--ignore-not-found"])

    def release(self, image: str) -> None:
        """Do nothing, as each node manages its own images."""

    def close(self) -> None:
        self._cleaner.close()
