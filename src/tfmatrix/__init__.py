"""Build and validate TensorFlow GPU images. The command line and its JSON are the interface; modules are private."""

__version__ = "0.7.0"
