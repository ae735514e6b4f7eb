# Stands in for python:3.x-slim, which both baselines would pull, and for an image that has uv. No clock runs yet.
ARG BASE LAST
FROM ${BASE} AS python
COPY python /opt/python
ENV PATH=/opt/python/bin:$PATH SSL_CERT_FILE=/opt/python/ca.crt PIP_CERT=/opt/python/ca.crt
RUN python -m ensurepip --default-pip && { python -m compileall -qq -j 0 /opt/python/lib || true; }

FROM python AS uv
COPY uv /usr/local/bin/

FROM ${LAST}
