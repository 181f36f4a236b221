"""What only reproduces a paper's table or figure. Nothing else in the library imports it."""
