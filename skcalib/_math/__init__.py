"""Arrays in, arrays out: sums, ranks, links, loss families and Newton's method."""
