# An image that works against a launcher: its own values for variables, an entry point that
# swallows the command, and a Python that is a virtual environment without pip.
ARG BASE
FROM ${BASE}

COPY site-packages /tmp/site-packages
COPY image-tool /opt/venv/bin/
RUN python3 -m venv --without-pip /opt/venv \
    && mv /tmp/site-packages/* /opt/venv/lib/python3*/site-packages/ \
    && rmdir /tmp/site-packages \
    && chmod -R a+rX /opt/venv \
    && echo 'export SHADOWED=profile' >/etc/profile.d/shadowed.sh

ENV PATH=/opt/venv/bin:${PATH} FROM_IMAGE=image SHADOWED=image
ENTRYPOINT ["/bin/sh", "-c", "exit 99"]
CMD ["bash"]
