"""The options of `tfmatrix validate --on`."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from tfmatrix._cli import options
from tfmatrix._cluster.scheduler import ClusterOptions
from tfmatrix._core.errors import InputError

JOBS_ON_A_CLUSTER = 16

_ONLY_FOR = {
    "kubernetes": ("context", "namespace", "pull_secrets", "tolerations", "runtime_class", "labels"),
    "slurm": ("partition", "account", "shared_folder"),
}
_ONLY_FOR_THIS_MACHINE = ("gpus", "network", "remove", "python")

on_a_cluster: Callable[[options.Command], options.Command] = options.all_of(
    click.option(
        "--on",
        type=click.Choice(list(_ONLY_FOR)),
        help=f"Validate on this cluster. The defaults are then --gpu require and --jobs {JOBS_ON_A_CLUSTER}.",
    ),
    click.option("--kind", "kinds", multiple=True, metavar="NAME", help="Use this kind of GPU; may be repeated."),
    click.option("--again", is_flag=True, help="Also run the jobs that have passed before."),
    click.option(
        "--wait",
        type=click.IntRange(1, 1_000_000),
        default=1800,
        show_default=True,
        help="The most seconds to wait in a queue that does not move.",
    ),
    click.option("--cpus", type=click.FloatRange(0.1, 1024), default=2, show_default=True, help="For each job."),
    click.option(
        "--memory",
        type=click.FloatRange(0, 100_000),
        default=8,
        show_default=True,
        help="GB for each job. With 0, the cluster decides.",
    ),
    click.option("--context", metavar="NAME", help="Kubernetes: the context.  [default: kubectl's]"),
    click.option("--namespace", metavar="NAME", help="Kubernetes: the namespace.  [default: the context's]"),
    click.option(
        "--pull-secret", "pull_secrets", multiple=True, metavar="NAME", help="Kubernetes: the registry's login."
    ),
    click.option(
        "--toleration", "tolerations", multiple=True, metavar="KEY[=VALUE][:EFFECT]", help="Kubernetes: a node's taint."
    ),
    click.option("--runtime-class", metavar="NAME", help="Kubernetes: the runtime class, such as nvidia."),
    click.option("--label", "labels", multiple=True, metavar="KEY=VALUE", help="Kubernetes: a label for each job."),
    click.option("--partition", metavar="NAME", help="Slurm: the partition.  [default: each that has GPUs]"),
    click.option("--account", metavar="NAME", help="Slurm: the account."),
    click.option(
        "--shared-folder",
        type=click.Path(exists=True, file_okay=False, writable=True, path_type=Path),
        help="Slurm: a folder that the nodes can reach, for the jobs' files.  [default: build]",
    ),
)


def take_cluster_options(values: dict[str, Any]) -> ClusterOptions | None:
    """Take the cluster's options out of a command's values, and give --gpu and --jobs their defaults for a cluster."""
    context = click.get_current_context()
    given = {
        str(option.name): option.opts[-1]
        for option in context.command.params
        if context.get_parameter_source(str(option.name)) is ParameterSource.COMMANDLINE
    }
    own = {field.name: values.pop(field.name) for field in fields(ClusterOptions)}
    for scheduler, names in _ONLY_FOR.items():
        for name in given.keys() & names:
            if scheduler != own["on"]:
                raise InputError(f"{given[name]} needs --on {scheduler}.")
    if not own["on"]:
        for name in given.keys() & own.keys():
            raise InputError(f"{given[name]} needs --on.")
        return None
    for name in given.keys() & _ONLY_FOR_THIS_MACHINE:
        raise InputError(f"{given[name]} is for this machine, so it cannot go with --on.")
    if own["kinds"] and values["gpu"] == "off":
        raise InputError("--kind names GPUs to use, so it cannot go with --gpu off.")
    if "gpu" not in given:
        values["gpu"] = "require"
    if "jobs" not in given:
        values["jobs"] = JOBS_ON_A_CLUSTER
    return ClusterOptions(**own)
