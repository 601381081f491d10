# The supplement's probe table: the paper's plain probe on penultimate features, beside the fair one.
# Add --dataset and, for the published setting, the authors' --splits and --vocabulary, and --masks.
backbones: [RN50, RN101, RN50x16, ViT-B-32, ViT-B-16, ViT-L-14, MONET]
methods: [plain-probe, probe]
train_sizes: [all]
seeds: [0]
