# Trial 1: the fewest members within 1% of the lowest validation cal_nll.
data: digits
image_size: null
val_fraction: 0.2
split_seed: 0
augment: auto
image_column: null
label_column: null
skip_corrupt: false
max_classes: null
max_images: 200
model:
- tests.results.test_stored:linear
pretrained: false
method: dash
adaptive: true
rho1: 0.020011465094885553
form: two_radius
rho2: 0.003296515569656587
tau: 0.20060075933840857
gamma: 0.0
members: 2
epochs: 1
batch_size: 32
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
