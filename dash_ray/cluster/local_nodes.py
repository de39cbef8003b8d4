"""The node provider of clusters/local.yaml."""

import uuid
from typing import Any

from ray._private import ray_constants
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class LocalNodes(FakeMultiNodeProvider):
    def _create_node_with_resources_and_labels(self, *arguments: Any) -> None:
        # Sharing one folder, each new node would replace a job's files under the others' feet.
        ray_constants.DEFAULT_RUNTIME_ENV_DIR_NAME = f"runtime_resources_{uuid.uuid4().hex[:8]}"
        super()._create_node_with_resources_and_labels(*arguments)
