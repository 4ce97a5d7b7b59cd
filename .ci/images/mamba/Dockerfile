# Acts like a micromamba image: it has a user of its own, and only its entrypoint puts its programs on PATH.
ARG BASE
FROM ${BASE}

RUN useradd --create-home --uid 57439 mambauser \
    && python3 -m venv --without-pip /opt/conda \
    && printf '#!/bin/sh\necho "$CONDA_PREFIX"\n' >/opt/conda/bin/env-tool \
    && printf '#!/bin/bash\nexport CONDA_PREFIX=/opt/conda PATH=/opt/conda/bin:$PATH\nexec "$@"\n' >/opt/activate \
    && chmod 755 /opt/conda/bin/env-tool /opt/activate \
    && chown -R mambauser: /opt/conda \
    && mkdir -m 777 /opt/home

ENV HOME=/opt/home AWKWARD='{"rpath": "$ORIGIN/`lib`"}'
USER mambauser
WORKDIR /home/mambauser
ENTRYPOINT ["/opt/activate"]
CMD ["bash"]
