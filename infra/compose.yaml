# A Ray cluster, MLflow on PostgreSQL, and S3, all on one host. docs/deploy.md has the steps.
# Secrets come from infra/.env and have no defaults. Ports are published on loopback only.
name: actionrec

x-image: &image
  image: actionrec
  build: {context: .., dockerfile: infra/Dockerfile}
  init: true

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?write infra/.env as docs/deploy.md shows}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?write infra/.env as docs/deploy.md shows}

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_REGION: us-east-1
  AWS_DEFAULT_REGION: us-east-1

x-ray: &ray
  <<: *image
  shm_size: 4gb
  restart: unless-stopped
  environment:
    <<: *s3-client
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?write infra/.env as docs/deploy.md shows}
    ACTIONREC_WORKSPACE: s3://actionrec/workspace
    MLFLOW_TRACKING_URI: http://mlflow:5000

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [weed]
    # Only the S3 gateway checks keys, so the master, volumes and filer stay on the container's loopback.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment: *s3-keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 60s

  bucket:
    <<: *image
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.resource("s3")
        if s3.Bucket("actionrec") not in s3.buckets.all():
            s3.create_bucket(Bucket="actionrec")
    environment: *s3-client
    depends_on:
      s3: {condition: service_healthy}

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: &database-password ${POSTGRES_PASSWORD:?write infra/.env as docs/deploy.md shows}
    volumes: ["postgres:/var/lib/postgresql"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      start_period: 60s

  mlflow:
    <<: *image
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=2
      - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
      - --backend-store-uri=postgresql+psycopg2://mlflow@postgres/mlflow
      - --artifacts-destination=s3://actionrec/artifacts
    environment:
      <<: *s3-client
      PGPASSWORD: *database-password
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:5000/health"]
      interval: 5s
      start_period: 120s

  ray-head:
    <<: *ray
    # With no CPUs, the head runs drivers and leaves the work to the workers.
    command: [ray, start, --block, --head, --port=6379, --dashboard-host=0.0.0.0, --num-cpus=0]
    ports: ["127.0.0.1:8265:8265"]
    depends_on:
      mlflow: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8265/api/gcs_healthz"]
      interval: 5s
      start_period: 120s

  ray-worker:
    <<: *ray
    command: [ray, start, --block, "--address=ray-head:6379", "--num-cpus=${WORKER_CPUS:-2}"]
    deploy: {replicas: 2}
    depends_on:
      ray-head: {condition: service_healthy}

volumes:
  s3:
  postgres:
