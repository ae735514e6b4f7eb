# Each value of each axis is combined with each of the others. docs/matrix.md has the whole format.
base: debian:12-slim
matrix:
  tensorflow: [1.15, 2.8.0, 2.13, 2.15, 2.19, latest]
  python: auto # the newest that has a wheel
  cuda: auto # the best known stack for that TensorFlow
  cudnn: auto
