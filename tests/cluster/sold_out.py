from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class SoldOut(FakeMultiNodeProvider):
    """A cloud with no spot capacity."""

    def create_node_with_resources_and_labels(self, *arguments, **options):
        raise RuntimeError("InsufficientInstanceCapacity")
