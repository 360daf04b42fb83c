"""Benchmarks, run from the repository's root as `python -m bench.FOLDER.NAME`. See README.md."""
