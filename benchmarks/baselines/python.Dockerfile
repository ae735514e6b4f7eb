# Stands in for python:3.x-slim, which both baselines would pull. It is built before any clock starts.
ARG BASE TOOLS
FROM ${TOOLS} AS tools
ARG PYTHON CONDA_CHANNEL
RUN get_conda.py --pins /dev/null /opt/python "python ${PYTHON}.* *_cpython" pip \
 && cp /etc/ssl/certs/ca-certificates.crt /opt/python/ca.crt \
 && { /opt/python/bin/python -m compileall -qq -j 0 /opt/python/lib || true; }

FROM ${BASE}
COPY --from=tools /opt/python /opt/python
ENV PATH=/opt/python/bin:$PATH SSL_CERT_FILE=/opt/python/ca.crt PIP_CERT=/opt/python/ca.crt
