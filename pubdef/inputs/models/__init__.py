"""Ready-made models: their keys, their weights, their classes, and the folders that they are saved in."""
