"""Run jobs on a cluster, through the commands of its own scheduler."""
