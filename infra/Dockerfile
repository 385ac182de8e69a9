# From the repository's root: docker build -f infra/Dockerfile --target agent|harness|learner .
# BASE is any Debian image with Python 3.11.4 or later as python3.
ARG BASE=python:3.12-slim

FROM ${BASE} AS source
COPY constraints.txt /src/
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir --constraint /src/constraints.txt uv
COPY pyproject.toml README.md /src/
COPY execcritic /src/execcritic
COPY cli /src/cli
COPY services /src/services
WORKDIR /src
ENV PATH=/opt/uv/bin:$PATH VIRTUAL_ENV=/opt/execcritic
ENV UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_CONSTRAINT=constraints.txt UV_PYTHON_DOWNLOADS=never
RUN python3 -m venv --without-pip /opt/execcritic

FROM source AS agent-packages
RUN uv pip install .

FROM source AS harness-packages
RUN uv pip install ".[all]"

FROM source AS learner-packages
RUN uv pip install ".[learner,data,s3]"

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --user-group --home-dir /var/lib/execcritic execcritic \
    && install -d -o execcritic -g execcritic /var/lib/execcritic /var/store
ENV PATH=/opt/execcritic/bin:$PATH HOME=/var/lib/execcritic PYTHONUNBUFFERED=1
WORKDIR /var/lib/execcritic
# The chart and Compose start a service by its own entry point, such as `python -m execcritic_harness`.
ENTRYPOINT ["execcritic"]

FROM runtime AS agent
COPY --from=agent-packages /opt/execcritic /opt/execcritic
USER 10001:10001

# On a GPU, DeepSpeed and Triton compile their kernels at first use.
FROM runtime AS learner
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
COPY --from=learner-packages /opt/execcritic /opt/execcritic
USER 10001:10001

# Also the judge, the archive and the viewer.
FROM runtime AS harness
RUN apt-get update && apt-get install -y --no-install-recommends git && rm -rf /var/lib/apt/lists/*
COPY --from=harness-packages /opt/execcritic /opt/execcritic
USER 10001:10001
