# 20 classes of CIFAR-100 at 16 px: 1,540 training, 1,540 validation and 2,000 test images.
data: cifar100
max_classes: 20
max_images: 3080
val_fraction: 0.5
image_size: 16
epochs: 40
batch_size: 64
precision: bf16
