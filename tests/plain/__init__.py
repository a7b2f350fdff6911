"""Slow, obvious twins of the fast paths. The benchmarks use them too, so they import no test tool."""
