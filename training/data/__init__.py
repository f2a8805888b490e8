"""The training data: splits, tiles, folds and augmentation."""
