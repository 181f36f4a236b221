"""The part of Fashion-MNIST that ships with the package. README.md has its credit and its format."""
