"""The stages of tools/benchmark.py. Each has `add_arguments` and `run`."""
