# The CUDA runtime libraries with Python and pip. The driver comes from the host.
ARG BASE=nvidia/cuda:12.6.3-runtime-ubuntu24.04
FROM ${BASE}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates procps python-is-python3 python3 python3-pip \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*

# NVIDIA's entry point prints a licence banner into every log.
ENTRYPOINT []
CMD ["bash"]
