"""Fits the features to the core. No other code knows all of them."""
