"""Pictures: reading, preprocessing, augmentation and the standard benchmarks."""
