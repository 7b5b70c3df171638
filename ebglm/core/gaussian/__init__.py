"""Units whose errors are normal with known variances."""
