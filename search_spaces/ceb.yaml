# The default space of `--method ceb`. log_beta goes from a loose bottleneck to a tight one.
members: {low: 2, high: 5}
log_beta: ["100,10,6,5.5,5", "100,10,4,3.5,3", "100,10,2,1.5,1"]
lr:
  - {low: 0.01, high: 0.4, log: true, when: {optimizer: sgd}}
  - {low: 0.0001, high: 0.005, log: true, when: {optimizer: adamw}}
