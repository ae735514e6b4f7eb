# Baseline A: TensorFlow's installation guide, once per cell.
ARG PYTHON_IMAGE
FROM ${PYTHON_IMAGE}
ARG TENSORFLOW PIP_INDEX_URL
RUN pip install --no-cache-dir "tensorflow[and-cuda]==${TENSORFLOW}"
