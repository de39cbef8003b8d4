"""Networks by name: `catalog.build` turns a `NetworkSpec` into a `network.Network`."""
