# From the repository's root: docker build -f deploy/Dockerfile -t sublet:0.1.0 .
# The base needs glibc, and Python 3.12 or newer with venv. The driver's libraries and MPS come
# from the node, through NVIDIA's container toolkit.
ARG BASE_IMAGE=python:3.15-slim

FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/sublet
WORKDIR /source
COPY requirements.lock .
RUN /opt/sublet/bin/pip download --require-hashes --requirement requirements.lock --dest /wheels
COPY . .
RUN /opt/sublet/bin/pip wheel --no-deps --wheel-dir /wheels .
# The lock has the development tools too. This takes from it only what sublet needs.
RUN /opt/sublet/bin/pip install --no-index --find-links /wheels sublet

FROM ${BASE_IMAGE}
COPY --from=build /opt/sublet /opt/sublet
ENV PATH=/opt/sublet/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENTRYPOINT ["sublet"]
CMD ["--help"]
