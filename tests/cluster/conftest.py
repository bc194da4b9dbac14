from tests.support.services import mlflow_uri, ray_cluster, s3, s3_server  # noqa: F401
