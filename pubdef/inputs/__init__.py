"""A user's images into stores, and models from any origin into Classifiers."""
