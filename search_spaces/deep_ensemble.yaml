# The default space of `--method deep_ensemble`.
members: {low: 2, high: 5}
lr:
  - {low: 0.01, high: 0.4, log: true, when: {optimizer: sgd}}
  - {low: 0.0001, high: 0.005, log: true, when: {optimizer: adamw}}
weight_decay:
  - {low: 0.00005, high: 0.005, log: true, when: {optimizer: sgd}}
  - {low: 0.005, high: 0.5, log: true, when: {optimizer: adamw}}
