"""Rows in, a fitted form out."""
