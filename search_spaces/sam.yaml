# The default space of `--method sam`.
members: {low: 2, high: 5}
rho1:
  - {low: 0.02, high: 3.0, log: true, when: {adaptive: true}}
  - {low: 0.002, high: 0.3, log: true, when: {adaptive: false}}
