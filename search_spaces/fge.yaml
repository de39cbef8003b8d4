# The default space of `--method fge`.
members: {low: 2, high: 5}
lead_in: {low: 0.4, high: 0.9}
lr:
  - {low: 0.01, high: 0.4, log: true, when: {optimizer: sgd}}
  - {low: 0.0001, high: 0.005, log: true, when: {optimizer: adamw}}
