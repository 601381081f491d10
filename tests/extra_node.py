"""A further Ray node that lives until it is killed: `ray start --address` refuses a cluster on loopback.

usage: python extra_node.py ADDRESS CPUS GPUS
"""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

address, cpus, gpus = sys.argv[1:]
ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
sizes = {"num_cpus": int(cpus), "num_gpus": int(gpus), "object_store_memory": 500_000_000}
node = Node(RayParams(gcs_address=address, node_ip_address="127.0.0.1", **ports, **sizes), head=False)
print("registered", flush=True)
signal.pause()
