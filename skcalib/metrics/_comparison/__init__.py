"""The comparison of calibrators: ``compare`` runs it, and ``result`` shows it."""
