# Baseline B: one CUDA stage for all cells, one NCCL stage per TensorFlow, and uv, mounted and not copied.
ARG BASE TOOLS PYTHON_IMAGE
FROM ${TOOLS} AS tools
FROM ${PYTHON_IMAGE} AS python

FROM ${BASE} AS cuda
ARG CUDA_WHEELS PIP_INDEX_URL
ENV SSL_CERT_FILE=/tools/opt/python/ca.crt UV_NO_CACHE=1 UV_HTTP_TIMEOUT=300
RUN --mount=from=tools,target=/tools \
    env ${PIP_INDEX_URL:+UV_DEFAULT_INDEX=$PIP_INDEX_URL} \
    /tools/usr/local/bin/uv pip install --python /tools/opt/python/bin/python --no-deps --target /opt/cuda ${CUDA_WHEELS}

FROM cuda AS nccl
ARG NCCL_WHEEL PIP_INDEX_URL
RUN --mount=from=tools,target=/tools \
    env ${PIP_INDEX_URL:+UV_DEFAULT_INDEX=$PIP_INDEX_URL} \
    /tools/usr/local/bin/uv pip install --python /tools/opt/python/bin/python --no-deps --target /opt/cuda ${NCCL_WHEEL}
RUN ls -d /opt/cuda/nvidia/*/lib > /etc/ld.so.conf.d/cuda.conf && ldconfig

FROM nccl
COPY --from=python /opt/python /opt/python
ENV PATH=/opt/python/bin:/opt/cuda/nvidia/cuda_nvcc/bin:$PATH XLA_FLAGS=--xla_gpu_cuda_data_dir=/opt/cuda/nvidia/cuda_nvcc
ARG TENSORFLOW PINS PIP_INDEX_URL
RUN --mount=from=tools,target=/tools \
    env ${PIP_INDEX_URL:+UV_DEFAULT_INDEX=$PIP_INDEX_URL} \
    /tools/usr/local/bin/uv pip install --system --compile-bytecode "tensorflow==${TENSORFLOW}" ${PINS}
