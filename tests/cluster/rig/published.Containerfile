# One small project, in the layout of each data set's images. SWE-bench Verified's is in images/Containerfile.

FROM localhost/python AS common
RUN useradd --create-home --uid 1000 nonroot
COPY origin /origin

# The project's Python is in conda's environment `testbed`, and its row installs a copy of it.
FROM common AS rebench-v1
RUN python -m venv /opt/conda/envs/testbed && mkdir /opt/conda/bin \
    && echo 'export PATH=/opt/conda/envs/testbed/bin:$PATH' > /opt/conda/bin/activate && . /opt/conda/bin/activate \
    && git clone -q /origin /testbed && chmod -R 777 /testbed && cd /testbed && git reset -q --hard HEAD~ \
    && git remote remove origin && pip install pytest . && rm -r /origin
WORKDIR /testbed

# The repository is named after the project, and the caches are in a folder of root's.
FROM common AS rebench-v2
ENV PIP_CACHE_DIR=/workspace/.cache/pip PYTHONPYCACHEPREFIX=/workspace/.cache/pycache XDG_CACHE_HOME=/workspace/.cache
RUN git clone -q /origin /calc && chmod -R 777 /calc && cd /calc && git reset -q --hard HEAD~ \
    && git remote remove origin && pip install pytest -e . && rm -r /origin
WORKDIR /calc

# It is at a later commit than Base.
FROM common AS scale-swe
RUN git clone -q /origin /workspace/calc && pip install pytest -e /workspace/calc && rm -r /origin
WORKDIR /workspace

FROM common AS multilingual
RUN apt-get install -y --no-install-recommends ruby ruby-test-unit && apt-get clean \
    && git clone -q /origin /testbed && chmod -R 777 /testbed && cd /testbed && git reset -q --hard HEAD~ \
    && git remote remove origin && rm -r /origin
WORKDIR /testbed/

# It is at a later commit than Base, and only its grader's PYTHONPATH finds the project.
FROM common AS pro
RUN git clone -q /origin /app && pip install pytest && rm -r /origin
ENV PYTEST_ADDOPTS="--tb=short -v --continue-on-collection-errors"
WORKDIR /app
ENTRYPOINT ["/bin/bash"]

# BusyBox's tools hide GNU's until a stand-in for apk is asked for their packages.
FROM pro AS pro-alpine
RUN apt-get install -y --no-install-recommends busybox-static && apt-get clean \
    && for name in $(busybox --list | grep -vxE 'busybox|patch'); do ln -s /bin/busybox /usr/local/bin/$name; done
RUN printf '%s\n' '#!/bin/sh' 'shift 2' \
    'for path in $(dpkg-query -L "$@" | grep bin/.); do names="$names /usr/local/bin/${path##*/}"; done' \
    'exec /bin/rm -f $names' > /sbin/apk && chmod +x /sbin/apk
