"""Turn a fit of the past into a forecast, for a log that has a time.

A fit without the time averages over the log. But some of what it finds has since moved
on, and some was only a passing shock. So the tables keep their cells, and:

1. ``stretches`` cuts the log into short stretches of time.
2. ``panel`` estimates each cell's lasting effect, and how far it has lately drifted.
3. ``forward`` finds out how much of each to keep, by predicting later rows from earlier
   ones. ``blend`` is that regression.
4. ``level`` forecasts the overall level.

The result is again plain tables, so a prediction needs no time.
"""
