"""Tell a Ray head what its cluster can grow to.

Ray 2.61 has a place for this, `ray._private.state.state.get_cluster_config()`, but its autoscaler
never fills it. Without it, a cluster with no workers yet looks like one that can have none.
"""

import argparse
from pathlib import Path
from typing import Any

import yaml
from ray._private.services import get_node_ip_address
from ray._raylet import GcsClient
from ray.autoscaler._private.kuberay.autoscaling_config import AutoscalingConfigProducer
from ray.autoscaler._private.util import prepare_config
from ray.core.generated.autoscaler_pb2 import ClusterConfig

UNLIMITED = 2**31 - 1  # KubeRay's default maxReplicas


def describe(config: dict[str, Any]) -> ClusterConfig:
    """The workers of each node type, and the most that all workers offer of each resource."""
    config = prepare_config(config)
    cluster = ClusterConfig()
    for name, kind in config["available_node_types"].items():
        most = min(kind["max_workers"], config["max_workers"])
        cluster.node_group_configs.add(
            name=name,
            resources={
                resource: int(amount)
                for resource, amount in kind["resources"].items()
                if amount and resource != "object_store_memory"
            },
            min_count=kind["min_workers"],
            max_count=most if most < UNLIMITED else -1,
        )
    if config["max_workers"] >= UNLIMITED:
        return cluster
    groups = cluster.node_group_configs
    for resource in {resource for group in groups for resource in group.resources}:
        room = config["max_workers"]
        for group in sorted(groups, key=lambda group: -group.resources.get(resource, 0)):
            workers = min(room, group.max_count)
            room -= workers
            cluster.max_resources[resource] += workers * group.resources.get(resource, 0)
    return cluster


def announce(config: dict[str, Any], address: str) -> None:
    GcsClient(address=address).report_cluster_config(describe(config).SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--file", type=Path, help="the head's autoscaling config")
    source.add_argument("--kuberay", nargs=2, metavar=("CLUSTER", "NAMESPACE"))
    flags = parser.parse_args()
    if flags.file:
        config = yaml.safe_load(flags.file.read_text())
    else:
        config = AutoscalingConfigProducer(*flags.kuberay)()
    announce(config, f"{get_node_ip_address()}:6379")


if __name__ == "__main__":
    main()
