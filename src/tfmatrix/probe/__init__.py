"""What runs inside an image, as `tfmatrix-validate`. Its command line and JSON are its interface.

It imports nothing from tfmatrix, needs only the standard library, TensorFlow and its NumPy, and keeps to
the syntax of Python 3.6.
"""
