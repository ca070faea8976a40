"""Arrays in, arrays out: sums, ranks, links and Newton's method."""
