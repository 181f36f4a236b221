"""Every model as a Classifier: [0, 1] NCHW pixels in, logits in the data's class order out."""
