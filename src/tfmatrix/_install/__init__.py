"""Turn pins into files, with uv and rattler. It runs on the host, and in the stages of a rendered Dockerfile.

Those stages have only this package, `_core` and Python 3.11, so a recipe holds all that is needed of the tables.
"""
