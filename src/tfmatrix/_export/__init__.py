"""Write the files with which other tools run a cell: Compose, devcontainers and Slurm."""
