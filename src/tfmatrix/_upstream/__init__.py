"""TensorFlow's releases as the package index has them, and what their wheels say."""
