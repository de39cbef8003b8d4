val_fraction: 0.2
max_images: 200
model:
- tests.results.test_stored:linear
members: 2
epochs: 1
batch_size: 32
data: digits
image_size: null
split_seed: 0
augment: auto
image_column: null
label_column: null
skip_corrupt: false
max_classes: null
pretrained: false
method: dash
adaptive: true
gamma: 0.0
seed: 0
optimizer: sgd
lr: 0.1
schedule: step
milestones:
- 0.3
- 0.6
- 0.8
lr_decay: 0.2
momentum: 0.9
nesterov: false
weight_decay: 0.0005
label_smoothing: 0.1
precision: auto
space:
  form:
  - combined
  - two_radius
  gamma_c:
  - adaptive
  - low: 0.01
    high: 1.0
    log: true
  rho1:
  - low: 0.02
    high: 3.0
    log: true
    when:
      adaptive: true
  - low: 0.002
    high: 0.3
    log: true
    when:
      adaptive: false
  tau:
  - low: 0.1
    high: 1.0
    log: true
  rho2:
  - low: 0.1
    high: 3.0
    log: true
    times: rho1
trials: 2
objective: cal_nll
tolerance: 0.01
prune: true
keep: 3
