# The paper's Table 2: CLIP before and after the projection layers, over OpenAI's six backbones.
# Add --dataset and, for the published setting, the authors' --splits and --vocabulary, and --masks.
protocol: authors
backbones: [RN50, RN101, RN50x16, ViT-B-32, ViT-B-16, ViT-L-14]
methods: [frozen, projection]
learning_rates: [1.0e-5]
train_sizes: [all]
seeds: [0, 42, 84, 168]
