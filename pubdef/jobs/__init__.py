"""What the workflow's scripts share: checking a model's setup, scoring a target, and choosing a loss."""
