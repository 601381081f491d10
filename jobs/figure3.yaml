# The paper's Figure 3: AUC against the number of labels, with zero-shot lines and training time.
# Add --dataset, and --strict-budget to forbid labels beyond each draw.
backbones: [RN50, RN101, RN50x16, ViT-B-32, ViT-B-16, ViT-L-14, MONET]
methods: [frozen, projection, probe, grounded]
learning_rates: [1.0e-5]
train_sizes: [10, 20, 40, 60, 100, 200, 1000, all]
seeds: [0, 42, 84, 168, 1, 2, 3, 4, 5, 6]
