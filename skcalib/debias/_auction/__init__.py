"""The numerics behind auction propensities and inverse propensity weights."""
