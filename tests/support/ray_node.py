"""One node of a test cluster, made as `ray.cluster_utils.Cluster` makes it, but in a process of its own.

`ray start --address` is of no use here: it refuses to run while Ray is confined to loopback.
"""

import os
import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    assert (Path.home() / "ray_bootstrap_config.yaml").exists(), "Ray would query cloud metadata addresses"
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    role, cpus, gpus = sys.argv[1:]
    address = os.environ.pop("RAY_ADDRESS")
    place = {"gcs_server_port": int(address.split(":")[1])} if role == "head" else {"gcs_address": address}
    parameters = RayParams(
        num_cpus=int(cpus),
        num_gpus=int(gpus),
        object_store_memory=100 << 20,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        min_worker_port=0,
        max_worker_port=0,
        node_manager_port=0,
        dashboard_agent_listen_port=0,
        **place,
    )
    node = Node(parameters, head=role == "head")
    print("started", flush=True)
    signal.pause()
