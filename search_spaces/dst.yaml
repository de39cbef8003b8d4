# The default space of `--method dst`.
members: {low: 2, high: 5}
sparsity: {low: 0.5, high: 0.95}
prune_share: {low: 0.1, high: 0.7}
lr:
  - {low: 0.01, high: 0.4, log: true, when: {optimizer: sgd}}
  - {low: 0.0001, high: 0.005, log: true, when: {optimizer: adamw}}
