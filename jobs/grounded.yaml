# The grounded model, beside a probe on the same features. Add --dataset, and for ISIC --concepts-from DERM7PT.
backbones: [ViT-B-32+ViT-B-16]
methods: [grounded, probe]
train_sizes: [all]
seeds: [0]
