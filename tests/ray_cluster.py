"""A two-node Ray cluster on loopback. It prints its address and its proxy's, and lives until its input closes."""

import os
import socket
import sys

LOOPBACK_ONLY = {
    "HF_HUB_OFFLINE": "1",  # so workers load the weights that are already cached
    "no_proxy": "127.0.0.1,localhost",
    "NO_PROXY": "127.0.0.1,localhost",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray's switch for binding to loopback alone
    "RAY_USAGE_STATS_ENABLED": "0",
}

if __name__ == "__main__":
    # A Ray head asks cloud metadata addresses where it is, even with usage statistics off. Its proxy is a port that
    # we hold and never listen on, so those requests end there.
    dead_end = socket.socket()
    dead_end.bind(("127.0.0.1", 0))
    proxy = "http://{}:{}".format(*dead_end.getsockname())
    os.environ.update(LOOPBACK_ONLY, http_proxy=proxy)
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        for _ in range(2):
            options = {"object_store_memory": 100_000_000, "include_dashboard": False, "node_ip_address": "127.0.0.1"}
            cluster.add_node(num_cpus=1, num_gpus=0, **options)
        print(cluster.address, proxy, flush=True)
        sys.stdin.read()
    finally:
        cluster.shutdown()
