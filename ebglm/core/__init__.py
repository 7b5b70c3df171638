"""The numerical core that the models share: arrays in, arrays out."""
