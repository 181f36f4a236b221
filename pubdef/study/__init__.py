"""The study file: its schema and its loading. Nothing here imports torch, so a dry run is instant."""
