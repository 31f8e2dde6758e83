# From the repository's root: docker build --file infra/Dockerfile --tag midface:0.3.0 .
# PyTorch's wheels bring CUDA's libraries, so this one image serves CPU and GPU nodes.
FROM python:3.14-slim-trixie

# KubeRay's health probes call wget, and Ray's VM launcher calls rsync and ssh.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/midface
COPY pyproject.toml constraints.txt README.md ./
COPY pipeline pipeline
COPY jobs jobs
# Unlike pip, uv omits retinaface-pytorch's unused dependencies, as configured in pyproject.toml.
# Ray's AWS autoscaler needs boto3, in the version that agrees with s3fs.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --compile-bytecode --constraints constraints.txt '.[hf,s3]' boto3 \
    && useradd --create-home --uid 1000 ray

USER 1000
WORKDIR /home/ray
# Without HOME, Ray's VM launcher mounts the cluster's token under /root.
ENV HOME=/home/ray \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0
CMD ["midface", "--help"]
