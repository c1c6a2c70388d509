"""The shipped search spaces, installed as `kolmogorov_tuner.search_spaces`."""
