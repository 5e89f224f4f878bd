"""Benchmarks. Run a script from the checkout as `python -m bench.NAME`."""
