# The recipe together with the method's radii, for any of sgd, deep_ensemble, sam and dash.
# On a small data set, the rate and the weight decay matter more than the radii.
lr:
  - {low: 0.03, high: 0.2, log: true, when: {optimizer: sgd}}
  - {low: 0.0001, high: 0.005, log: true, when: {optimizer: adamw}}
weight_decay:
  - {low: 0.0005, high: 0.01, log: true, when: {optimizer: sgd}}
  - {low: 0.005, high: 0.5, log: true, when: {optimizer: adamw}}
rho1:
  - {low: 0.5, high: 4.0, log: true, when: {adaptive: true}}
  - {low: 0.01, high: 0.3, log: true, when: {adaptive: false}}
rho2: {low: 0.1, high: 3.0, log: true, times: rho1}
tau: {low: 0.1, high: 2.0, log: true}
