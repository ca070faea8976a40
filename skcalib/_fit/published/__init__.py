"""The methods as their papers give them, for ``shrinkage=None``."""
