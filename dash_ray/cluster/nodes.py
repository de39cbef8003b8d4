"""The nodes that a cluster can grow to, from the autoscaler's input. Ray does not tell a job."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml
from ray.autoscaler._private.util import prepare_config

from dash_ray.cluster.capacity import Node

MOST_NODES = 10_000  # stands in for no limit
POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def possible_nodes() -> list[Node]:
    living = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    config = _launcher_config() or _kuberay_config()
    head = [node for node in living if "node:__internal_head__" in node]
    return max(living, head + possible_workers(config) if config else [], key=_size)


def possible_workers(config: Mapping[str, Any]) -> list[Node]:
    """The largest workers that an autoscaling config allows at one time."""
    workers = [
        kind["resources"]
        for kind in config["available_node_types"].values()
        for _ in range(min(kind["max_workers"], MOST_NODES))
    ]
    workers.sort(key=lambda node: _size([node]), reverse=True)
    return workers[: config["max_workers"]]


def _size(nodes: Sequence[Node]) -> tuple[float, float]:
    return sum(node.get("GPU", 0) for node in nodes), sum(node.get("CPU", 0) for node in nodes)


def _launcher_config() -> dict[str, Any] | None:
    """The autoscaler runs on the head, as a submitted job does."""
    ours = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        for flag, _, path in (word.partition("=") for word in words if ours in words):
            if flag == "--autoscaling-config":
                text = Path(process.cwd(), Path(path).expanduser()).read_text()
                return prepare_config(yaml.safe_load(text))
    return None


def _kuberay_config() -> dict[str, Any] | None:
    """KubeRay lets the head read its RayCluster exactly where it scales that."""
    if name := os.environ.get("RAY_CLUSTER_NAME"):
        from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

        with suppress(OSError):
            kubernetes = node_provider.KubernetesHttpApiClient(POD_NAMESPACE.read_text())
            cluster = kubernetes.get(f"rayclusters/{name}")
            if cluster["spec"].get("enableInTreeAutoscaling"):
                return autoscaling_config._derive_autoscaling_config_from_ray_cr(cluster)
    return None
