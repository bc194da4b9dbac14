# One image for Ray heads, CPU and GPU workers, and the MLflow server. torch's wheels bring CUDA with them.
# From the repository's root: docker build -f infra/Dockerfile -t actionrec .
FROM python:3.11-slim-bookworm

# The health checks call wget, and torch.compile builds its GPU launchers with gcc.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev wget \
    && rm -rf /var/lib/apt/lists/*

# No virtual environment: KubeRay can start Ray in a login shell, which resets PATH.
WORKDIR /opt/actionrec
COPY requirements.txt ./
RUN pip install --no-cache-dir --requirement requirements.txt psycopg2-binary==2.9.13
COPY . ./
RUN pip install --no-cache-dir --no-deps .

# A Ray head asks the Azure, GCP and AWS metadata addresses which cloud it is on, even with usage
# statistics off, unless it finds this file in its home. Mount nothing over the home.
RUN useradd --create-home --uid 1000 actionrec \
    && chmod 755 /home/actionrec \
    && echo '{}' > /home/actionrec/ray_bootstrap_config.yaml
ENV HOME=/home/actionrec \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    HF_HUB_DISABLE_TELEMETRY=1 \
    AWS_EC2_METADATA_DISABLED=true \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

USER 1000
WORKDIR /home/actionrec
CMD ["actionrec", "--help"]
