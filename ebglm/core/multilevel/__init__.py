"""The Gaussian engine for models with several random terms, or with correlated errors."""
