# ImageNet weights on 10 classes of CIFAR-100: 260 training, 260 validation and 1,000 test images.
data: cifar100
max_classes: 10
max_images: 520
val_fraction: 0.5
model: timm/mobilenetv3_small_100.lamb_in1k
pretrained: true
members: 2
epochs: 5
batch_size: 32
precision: bf16
