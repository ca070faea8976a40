"""Passes over rows, wherever they are held."""
