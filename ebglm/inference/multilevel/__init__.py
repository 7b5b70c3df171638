"""What the two normal models share once they have random terms or correlated errors."""
