"""The parts of the tables, the verdict and the page."""
