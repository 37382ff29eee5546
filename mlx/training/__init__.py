"""From options and data to a model: `planning` makes the plan, and `fit` carries it out."""
