"""TensorFlow's wheels, the package index's and users' own, and what they say."""
