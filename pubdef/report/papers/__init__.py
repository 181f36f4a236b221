"""The tables and figures of the two papers. `paper_result` calls one function for each."""
