"""The tables and figures of Zhou et al., one module for each kind of job."""
