"""Speed and memory, as ratios measured side by side. Run each from the checkout with `python -m`."""
