"""osr_bench compared with its peers. docs/performance.md has the method and the current results."""
