# The default space of `--method edst`.
members: {low: 2, high: 5}
sparsity: {low: 0.5, high: 0.95}
lead_in: {low: 0.2, high: 0.7}
escape_share: {low: 0.3, high: 0.9}
lr:
  - {low: 0.01, high: 0.4, log: true, when: {optimizer: sgd}}
  - {low: 0.0001, high: 0.005, log: true, when: {optimizer: adamw}}
