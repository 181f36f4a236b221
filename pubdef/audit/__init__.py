"""From a model and images to a study that audits it, for the command and for the Python call alike."""
