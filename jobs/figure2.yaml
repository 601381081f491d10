# The paper's Figure 2: every strategy on every backbone, and its plain probe beside the fair one.
# Add --dataset and, for the published setting, the authors' --splits and --vocabulary, and --masks.
protocol: authors
backbones: [RN50, RN101, RN50x16, ViT-B-32, ViT-B-16, ViT-L-14, MONET]
methods: [frozen, projection, plain-probe, probe]
learning_rates: [1.0e-5]
train_sizes: [all]
seeds: [0, 42, 84, 168]
