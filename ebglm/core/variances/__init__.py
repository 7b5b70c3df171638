"""The prior of many variances, and the weights that it gives."""
