"""One folder of tables and figures for each result of the PubDef paper."""
