"""What values, such as revenue, need beside the fit that they share with clicks.

1. ``unit`` takes the currency out of the rows, and puts it back into the fitted map.
2. ``tails`` measures the values' noise, and keeps a few huge ones from ruling the fit.
3. ``curve`` fits the global curve again at the end, to the values as they are.
"""
