"""Speed, as ratios measured in one run: `python -m benchmarks`. docs/performance.md gives the method."""
