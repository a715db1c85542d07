"""Times on a real GPU, and the record of them. No time comes from anywhere else."""
