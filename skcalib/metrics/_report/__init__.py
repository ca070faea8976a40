"""The calibration report: ``scan`` tests, ``audit`` gathers, and the rest show."""
