"""From raw data to estimates and standard errors."""
