"""One file a training method. `base.Method` is the contract."""
