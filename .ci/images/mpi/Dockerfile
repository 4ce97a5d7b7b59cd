# Debian's mpi4py, on Open MPI with PMIx.
ARG BASE
FROM ${BASE}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends python3-mpi4py \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*
