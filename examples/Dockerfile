# TensorFlow 2.19.1, Python 3.12, CUDA 12.5, cuDNN 9.3. Rendered by tfmatrix.
#
#   docker build -t tensorflow:tf2.19.1-py3.12-cuda12.5-cudnn9.3 .
#   docker run --rm --gpus all tensorflow:tf2.19.1-py3.12-cuda12.5-cudnn9.3 tfmatrix-validate

ARG BASE=debian:12-slim
ARG DEBIAN=debian:12-slim

# Part 1: the installer. It stays out of the image, with the CA bundle and the mirrors' addresses.
FROM ${DEBIAN} AS tools
COPY tools/ /usr/local/bin/
COPY host/ /host/
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
ARG PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST CONDA_CHANNEL DEBIAN_MIRROR
RUN setup

FROM tools AS installer
COPY installer/ /tmp/tfmatrix/installer/

# Part 2: each component is installed under /out, in a stage of its own. pins/ has the versions and hashes.

# CUDA 12.5's runtime and cuBLAS: nvidia-cuda-runtime-cu12==12.5.82, nvidia-cublas-cu12==12.5.3.2,
#   nvidia-cuda-nvrtc-cu12==12.5.82, nvidia-nvjitlink-cu12==12.5.82, nvidia-cuda-cupti-cu12==12.5.82
FROM installer AS cuda-blas
ARG PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST CONDA_CHANNEL DEBIAN_MIRROR
COPY pins/cuda-blas/ /tmp/tfmatrix/pins/cuda-blas/
RUN install-layer cuda-blas

# CUDA 12.5's other libraries: nvidia-cufft-cu12==11.2.3.61, nvidia-curand-cu12==10.3.6.82,
#   nvidia-cusolver-cu12==11.6.3.83, nvidia-cusparse-cu12==12.5.1.3
FROM installer AS cuda-solvers
ARG PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST CONDA_CHANNEL DEBIAN_MIRROR
COPY pins/cuda-solvers/ /tmp/tfmatrix/pins/cuda-solvers/
RUN install-layer cuda-solvers

# The compiler for XLA: nvidia-cuda-nvcc-cu12==12.5.82
FROM installer AS compiler
ARG PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST CONDA_CHANNEL DEBIAN_MIRROR
COPY pins/compiler/ /tmp/tfmatrix/pins/compiler/
RUN install-layer compiler

# cuDNN: nvidia-cudnn-cu12==9.3.0.75
FROM installer AS cudnn
ARG PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST CONDA_CHANNEL DEBIAN_MIRROR
COPY pins/cudnn/ /tmp/tfmatrix/pins/cudnn/
RUN install-layer cudnn

# For training on several GPUs: nvidia-nccl-cu12==2.23.4
FROM installer AS collectives
ARG PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST CONDA_CHANNEL DEBIAN_MIRROR
COPY pins/collectives/ /tmp/tfmatrix/pins/collectives/
RUN install-layer collectives

# Python: python 3.12.* *_cpython
FROM installer AS python
ARG PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST CONDA_CHANNEL DEBIAN_MIRROR
COPY pins/python/ /tmp/tfmatrix/pins/python/
RUN install-layer python

# TensorFlow itself: tensorflow==2.19.1, pip
FROM installer AS tensorflow
ARG PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST CONDA_CHANNEL DEBIAN_MIRROR
COPY pins/tensorflow/ /tmp/tfmatrix/pins/tensorflow/
RUN install-layer tensorflow

# TensorFlow's dependencies
FROM installer AS dependencies
ARG PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST CONDA_CHANNEL DEBIAN_MIRROR
COPY pins/dependencies/ /tmp/tfmatrix/pins/dependencies/
RUN install-layer dependencies

# Part 3: the image. Each component is one layer, which is the same in every image that has it.
FROM ${BASE} AS with-cuda
COPY --from=cuda-blas /out/ /
COPY --from=cuda-solvers /out/ /
COPY --from=compiler /out/ /
COPY --from=cudnn /out/ /
COPY --from=collectives /out/ /

# The loader's cache and the shell's profile
FROM with-cuda AS system
USER 0
COPY base/ /tmp/tfmatrix/base/
RUN /tmp/tfmatrix/base/system-files

FROM with-cuda AS stack
COPY --from=system /out/ /
# No GPUs until the end: where NVIDIA's runtime is the default, a RUN would leave the driver's files in its layer.
ENV NVIDIA_VISIBLE_DEVICES=void
ENV PATH=/opt/python/bin:/usr/local/cuda/bin:/usr/local/nvidia/bin:${PATH} \
    LD_LIBRARY_PATH=/usr/local/cuda/lib64:/usr/local/nvidia/lib:/usr/local/nvidia/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    XLA_FLAGS=--xla_gpu_cuda_data_dir=/usr/local/cuda \
    CUDA_CACHE_PATH=/var/cache/cuda \
    CUDA_CACHE_MAXSIZE=4294967296 \
    PYTHONNOUSERSITE=1 \
    SSL_CERT_FILE=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt} \
    REQUESTS_CA_BUNDLE=${REQUESTS_CA_BUNDLE:-/etc/ssl/certs/ca-certificates.crt} \
    LANG=C.UTF-8 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_REQUIRE_CUDA="cuda>=12.0"
CMD ["/bin/bash"]

FROM stack AS with-python
COPY --from=python /out/ /
COPY --from=tensorflow /out/ /

# Bytecode, which only the image's own Python can compile
FROM with-python AS tensorflow-bytecode
USER 0
COPY base/ /tmp/tfmatrix/base/
RUN /tmp/tfmatrix/base/compile-modules

FROM with-python AS with-tensorflow
COPY --from=tensorflow-bytecode /out/ /
COPY --from=dependencies /out/ /

# Bytecode, which only the image's own Python can compile
FROM with-tensorflow AS dependencies-bytecode
USER 0
COPY base/ /tmp/tfmatrix/base/
RUN /tmp/tfmatrix/base/compile-modules

FROM with-tensorflow AS with-dependencies
COPY --from=dependencies-bytecode /out/ /

FROM with-dependencies AS image
# The probe, which is the command tfmatrix-validate, and a hook that suits Python to a user with no rights
COPY probe/ /
ENV NVIDIA_VISIBLE_DEVICES=all
ENV TFMATRIX_INPUTS="7abed8fda45b0c542f72"
LABEL org.opencontainers.image.title="TensorFlow 2.19.1 for NVIDIA GPUs" \
      org.opencontainers.image.description="TensorFlow 2.19.1, Python 3.12, CUDA 12.5 and cuDNN 9.3" \
      org.opencontainers.image.version="tf2.19.1-py3.12-cuda12.5-cudnn9.3" \
      org.opencontainers.image.base.name="debian:12-slim" \
      io.tfmatrix.cell="tf2.19.1-py3.12-cuda12.5-cudnn9.3" \
      io.tfmatrix.inputs="7abed8fda45b0c542f72"
