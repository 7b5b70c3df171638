"""The parameters of a prior, theta: their maximum, their posterior, and what follows from it."""
