# Fashion-MNIST at 16 px: 1,030 training, 1,030 validation and 10,000 test images.
data: /usr/share/datasets/fashion-mnist  # from the Debian package dataset-fashion-mnist
max_images: 2060
val_fraction: 0.5
image_size: 16
epochs: 25
batch_size: 64
precision: bf16
