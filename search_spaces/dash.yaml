# The default space of `--method dash`. A setting is sampled only where it has an effect:
# a trial has rho2, or a fixed gamma_c in the combined form, but never both.
members: {low: 2, high: 5}
form: [combined, two_radius]
rho1:
  - {low: 0.02, high: 3.0, log: true, when: {adaptive: true}}
  - {low: 0.002, high: 0.3, log: true, when: {adaptive: false}}
gamma_c: [adaptive, {low: 0.01, high: 1.0, log: true}]
rho2: {low: 0.1, high: 3.0, log: true, times: rho1}
tau: {low: 0.1, high: 1.0, log: true}
