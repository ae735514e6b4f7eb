"""The steps that most commands share: open the project, lock it, and get an engine, a base and GPUs."""
