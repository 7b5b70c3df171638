"""Priors for normal units that need not be normal themselves."""
