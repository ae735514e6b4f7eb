"""The main job: build, validate, publish and pull the images of a matrix. Each file is one use case."""
