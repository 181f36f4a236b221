"""The tables and figures of Zhou et al., on pools of random models."""
