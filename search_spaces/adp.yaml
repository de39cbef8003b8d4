# The default space of `--method adp`. Members must be fewer than classes.
members: {low: 2, high: 5}
entropy_weight: {low: 0.1, high: 2.0, log: true}
log_det_weight: {low: 0.02, high: 1.0, log: true}
