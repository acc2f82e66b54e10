"""Makes tables, plots and pages from a result folder, and from nothing else."""
