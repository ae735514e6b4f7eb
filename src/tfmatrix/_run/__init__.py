"""The commands that use an engine: build, validate and clean."""
