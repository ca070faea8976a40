"""Fitted forms, which every way of serving reads. Nothing here fits."""
