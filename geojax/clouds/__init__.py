"""Point-cloud models, their data and their training."""
