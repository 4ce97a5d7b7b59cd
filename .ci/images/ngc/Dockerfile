# Acts like NVIDIA's PyTorch images: the same variables, pip constraints and start-up files, but no CUDA.
ARG BASE
FROM ${BASE}

RUN mkdir /etc/pip && echo 'greeter==1.0' >/etc/pip/constraint.txt \
    && echo 'export SHADOWED=bash-env FROM_BASH_ENV=yes' >/etc/shell-init \
    && printf '#!/bin/bash\necho "== PyTorch =="\nexec "$@"\n' >/opt/banner && chmod 755 /opt/banner

ENV PYTORCH_VERSION=2.8.0 PIP_CONSTRAINT=/etc/pip/constraint.txt BASH_ENV=/etc/shell-init \
    NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=all NVIDIA_REQUIRE_CUDA=cuda>=12.9
ENTRYPOINT ["/opt/banner"]
CMD ["bash"]
