"""The tables and figures of Sitawarin et al., "PubDef"."""
