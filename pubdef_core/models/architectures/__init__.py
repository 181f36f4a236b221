"""Networks to train. Each is a function of (channels, height, width) and a class count."""
