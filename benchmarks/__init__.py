"""tfmatrix beside two conventional builds of one matrix. docs/performance.md has the method."""
