"""Read how far a job on Kubernetes has come, and whose fault it is if it cannot go on. Pure."""

import re
from collections.abc import Callable

from tfmatrix._cluster.kubernetes_objects import CONTAINER, Json
from tfmatrix._cluster.scheduler import QUOTA, STALLED, JobState, Stage
from tfmatrix._core.errors import StepError

LastEvent = Callable[[str], str]
"""Gives the message of the job's last event that matches a field selector, or an empty text."""

_WARNING = "type=Warning"
_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "RegistryUnavailable")
_START_ERRORS = ("CreateContainerError", "CreateContainerConfigError", "RunContainerError")
_MAY_PASS = re.compile(r"(?i)QPS exceeded|timeout|deadline exceeded|connection reset|\bEOF\b|: (429|50[0-4]) ")
"""A pull that fails in one of these ways may succeed when the node tries again."""
_NODE_IS_GONE = ("DeletionByTaintManager", "DeletionByPodGC", "NodeLost", "NodeShutdown", "Terminated")


def _failed(node: str, code: str, message: str) -> JobState:
    return JobState(Stage.FAILED, node, StepError(message.strip()[:1000], code))


def _condition(thing: Json, *kinds: str, status: str = "True") -> Json:
    conditions = thing.get("status", {}).get("conditions") or ()
    return next((one for one in conditions if one["type"] in kinds and one["status"] == status), {})


def _deleted(node: str, last_event: LastEvent) -> JobState:
    preemption = last_event("reason=Preempted")
    if preemption:
        return _failed(node, "preempted", preemption)
    return _failed(node, "job-lost", "The job's pod was deleted before it had a result.")


def _without_pod(job: Json | None, last_event: LastEvent) -> JobState:
    if not job or job["status"].get("failed") or _condition(job, "Failed", "FailureTarget", "Complete"):
        return _deleted("", last_event)
    refusal = last_event(_WARNING)
    if "exceeded quota" in refusal:
        return JobState(Stage.QUEUED, fault=StepError(refusal, QUOTA))
    if re.search("is forbidden|is invalid|denied the request", refusal):
        return _failed("", "job-refused", refusal)
    return JobState(Stage.QUEUED, fault=StepError(refusal, STALLED) if refusal else None)


def _disruption(pod: Json, node: str) -> JobState | None:
    """Return the state of a pod that the cluster has stopped."""
    cause = _condition(pod, "DisruptionTarget") or pod["status"]
    reason = cause.get("reason")
    message = f"{reason}: {cause.get('message', '')}"
    if not reason:
        return None
    if reason in _NODE_IS_GONE:
        return _failed(node, "node-lost", message)
    if reason in ("PreemptionByScheduler", "EvictionByEvictionAPI", "Preempting"):
        return _failed(node, "preempted", message)
    return _failed(node, "node-fault", message)  # such as a full disk, or a GPU that the device plugin has lost


def _ended(ended: Json, node: str) -> JobState:
    message = ended.get("message", "")[-800:]
    if ended.get("reason") == "OOMKilled":
        return _failed(node, "out-of-memory", "The job ran out of memory; --memory allows more.")
    if ended.get("reason") in ("StartError", "ContainerCannotRun"):
        return _failed(node, "node-fault", f"The container did not start: {message}")
    return _failed(node, "job-failed", f"The job ended with exit status {ended['exitCode']}. {message}")


def _starting(waiting: Json, node: str, last_event: LastEvent) -> JobState:
    message = waiting.get("message", "")
    if waiting.get("reason") in _PULL_ERRORS:
        if waiting["reason"] == "ImagePullBackOff" and "ErrImagePull" not in message:  # an old release gives no cause
            message = last_event("reason=Failed") or message
        if _MAY_PASS.search(message):
            return JobState(Stage.STARTING, node, StepError(message, "pull-failed"))
        return _failed(node, "pull-failed", f"{message[:800]} If the registry needs a login, give --pull-secret.")
    if waiting.get("reason") in _START_ERRORS:
        return _failed(node, "node-fault", f"The container did not start: {message}")
    warning = last_event("reason=FailedCreatePodSandBox")
    if "no runtime for" in warning:
        return _failed(node, "node-fault", f"{warning} Check --runtime-class.")
    return JobState(Stage.STARTING, node, StepError(warning, "node-fault") if warning else None)


def job_state(job: Json | None, pod: Json | None, last_event: LastEvent) -> JobState:
    if not pod:
        return _without_pod(job, last_event)
    node = pod["spec"].get("nodeName", "")
    statuses = pod["status"].get("containerStatuses", ())
    container: Json = next((one for one in statuses if one["name"] == CONTAINER), {"state": {}})
    state = container["state"]

    # The container's end counts, and not the pod's: a service mesh adds a container that never ends.
    if state.get("terminated", {}).get("exitCode") == 0:
        return JobState(Stage.DONE, node, image=container.get("imageID", ""))
    disruption = _disruption(pod, node)
    if disruption:
        return disruption
    if pod["metadata"].get("deletionTimestamp"):
        return _deleted(node, last_event)
    if "terminated" in state:
        return _ended(state["terminated"], node)
    if "running" in state:
        # Only the control plane marks a pod as not ready while its containers are, and with no reason.
        not_ready = _condition(pod, "Ready", status="False")
        if not_ready and not not_ready.get("reason") and _condition(pod, "ContainersReady"):
            return _failed(node, "node-lost", "The node has stopped answering.")
        return JobState(Stage.RUNNING, node)
    if node:
        return _starting(state.get("waiting", {}), node, last_event)
    why = _condition(pod, "PodScheduled", status="False").get("message")
    return JobState(Stage.QUEUED, fault=StepError(why, STALLED) if why else None)
