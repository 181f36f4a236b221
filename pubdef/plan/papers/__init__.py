"""The jobs behind each table and figure of the two papers."""
