//! What Slurm tells us about the allocation.
