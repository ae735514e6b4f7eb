"""`tfmatrix validate --on`: validate images that are in a registry, in the jobs of a cluster."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from tfmatrix._cluster.dispatch import Dispatcher, Ended, Limits
from tfmatrix._cluster.kubernetes import Kubernetes
from tfmatrix._cluster.scheduler import ClusterOptions, GpuKind, Scheduler
from tfmatrix._cluster.slurm import Slurm
from tfmatrix._core.errors import HostError, InputError, StepError
from tfmatrix._core.progress import Note, Progress
from tfmatrix._core.results import Report, Result, Status
from tfmatrix._core.run_options import RunOptions
from tfmatrix._core.workspace import Workspace
from tfmatrix._images.cluster_jobs import ClusterJob
from tfmatrix._images.cluster_results import ClusterResults
from tfmatrix._images.registry_images import RegistryImage
from tfmatrix._reports.merge import every_result


def _open_scheduler(options: ClusterOptions, workspace: Workspace, timeout: float, progress: Progress) -> Scheduler:
    if options.on == "slurm":
        return Slurm(options, workspace.made_folder(), timeout, progress)
    return Kubernetes(options, progress.note)


def _kinds_to_use(scheduler: Scheduler, gpu: str, note: Note) -> list[GpuKind]:
    """Return the cluster's kinds of GPU. `gpu` is the value of --gpu."""
    kinds = []
    if gpu != "off":
        kinds = scheduler.kinds()
    if gpu == "require" and not kinds:
        raise HostError(f"{scheduler.place}: no x86-64 node has an NVIDIA GPU. --gpu off runs the preflight there.")
    note(f"Validating on {scheduler.place}, with {', '.join(map(str, kinds)) or 'no GPU'}.")
    return kinds


def _earlier_results(reports: Sequence[Path], own_report: Path) -> dict[str, Result]:
    """Return the last result of each job that the reports have, by the job's key."""
    results = []
    if reports:
        results += every_result(reports)
    with suppress(InputError):
        results += every_result([own_report])
    in_order = sorted(results, key=lambda result: (result.date, result.status is Status.FAILED))
    return {result.measured["job"]["key"]: result for result in in_order if "job" in result.measured}


def _needs_to_run(
    job: ClusterJob, earlier: Mapping[str, Result] | None, results: ClusterResults, progress: Progress
) -> bool:
    """Return whether to start a job. If not, record why. `earlier` is None if everything is to run again."""
    reason = job.why_unsupported()
    if reason:
        results.pass_over(job.image.known, job.kind_name, reason)
        progress.ended(job.title, f"is left out: {reason}")
        return False
    if earlier is None:
        return True
    passed = job.earlier_pass(earlier)
    if passed:
        results.add(passed)
        progress.ended(job.title, f"{passed.status} (unchanged)")
        return False
    if job.has_passed_in_catalog and job.key not in earlier:
        results.pass_over(job.image.known, job.kind_name, "the catalog has a pass", has_passed=True)
        progress.ended(job.title, "has passed already, as the catalog says")
        return False
    return True


def _record(job: ClusterJob, ended: Ended, workspace: Workspace, results: ClusterResults) -> str:
    """Record the end of a job, and return a few words about it."""
    known = job.image.known
    kind = re.sub(r"[^\w.]+", "-", job.kind_name).strip("-")
    with workspace.log(f"{known.id}.{kind}.validate") as log:
        try:
            result = job.result(ended, log)
        except StepError as fault:
            log(str(fault))
            results.add_fault(known, job.kind_name, ended.state.node, fault)
            return f"was not validated: {fault.code}"
    if result.status is Status.FAILED and not all(map(job.claims, result.gpus)):
        reason = f"it failed on {result.gpus[0]}, which the image does not claim to support"
        results.pass_over(known, job.kind_name, reason)
        return f"does not count: {reason}"
    results.add(result)
    return result.status


def validate_on_cluster(
    images: Sequence[RegistryImage],
    reports: Sequence[Path],
    context: Mapping[str, object],
    workspace: Workspace,
    options: ClusterOptions,
    running: RunOptions,
    progress: Progress,
) -> Report:
    """Validate each image on each kind of GPU that it supports. `reports` may have results that need no new job."""
    note = progress.note
    with (
        workspace.exclusive(note),
        closing(_open_scheduler(options, workspace, running.timeout, progress)) as scheduler,
    ):
        kinds = _kinds_to_use(scheduler, running.gpu, note)
        results = ClusterResults(workspace.report_file, [image.known.id for image in images], context)
        earlier = None if options.again else _earlier_results(reports, workspace.report_file)
        jobs = {}
        for image in images:
            its_kinds: Sequence[GpuKind | None] = kinds
            if image.cell.cpu_only or not kinds:
                its_kinds = [None]
            for kind in its_kinds:
                job = ClusterJob(image, kind, scheduler.place, running.timeout)
                if _needs_to_run(job, earlier, results, progress):
                    jobs[job.request()] = job

        dispatcher = Dispatcher(scheduler, list(jobs), Limits(running.jobs, options.wait, running.timeout), progress)
        try:
            for ended in dispatcher.rounds():
                for one in ended:
                    job = jobs[one.request]
                    progress.ended(job.title, _record(job, one, workspace, results))
                results.save_if_due()
        except BaseException:
            note("Stopping; finished results are kept.")
            raise
        finally:
            report = results.save()
    return report
