# Python, pip and a shell: enough for the examples and for tasks that bring their own `reqs`.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates procps python-is-python3 python3 python3-pip \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*

# enroot cannot import an image without a CMD from a Docker engine.
CMD ["bash"]
