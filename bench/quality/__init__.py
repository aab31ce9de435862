"""The surrogate's quality benchmark: `python -m bench.quality`. See docs/quality-benchmark.md."""
