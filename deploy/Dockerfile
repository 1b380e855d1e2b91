# From the repository's root: docker build -f deploy/Dockerfile -t streamtts .
# See docs/deploy.md, and NOTICE before you pass the image on.
FROM python:3.12-slim-bookworm

# On a GPU, Triton compiles its launcher with gcc. As process 1, Python would ignore SIGTERM while it loads the model.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev tini && rm -rf /var/lib/apt/lists/*

ARG TORCH=torch==2.13.0
# This index has PyTorch for a CPU. Left empty, it is PyPI, whose build is for NVIDIA GPUs.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# hadolint ignore=DL3013
RUN pip install --no-cache-dir "$TORCH" ${TORCH_INDEX:+--index-url="$TORCH_INDEX"}

COPY pyproject.toml README.md LICENSE NOTICE /src/
COPY clients /src/clients
COPY streamtts /src/streamtts
# The extra is for `streamtts check`.
RUN pip install --no-cache-dir "/src[bench]"

RUN useradd --uid 10001 --home-dir /models streamtts && install -d -o streamtts -g streamtts /models /voices
USER 10001
# Downloads and compiled kernels all go under the home folder, so the rest of the image can be read-only.
ENV HOME=/models NUMBA_CACHE_DIR=/models/.cache/numba HF_HUB_DISABLE_TELEMETRY=1
# GKE mounts the driver here, and tells the loader nothing.
ENV PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64
VOLUME ["/models", "/voices"]
EXPOSE 8000

# The server answers only once the model has been downloaded and warmed up.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30m \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1:8000'); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["tini", "--", "streamtts", "serve", "--host", "0.0.0.0", "--port", "8000", "--set", "voice_dir=/voices"]
