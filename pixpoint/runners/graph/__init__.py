"""A run as a graph of jobs: one class per kind of job, the plan that connects them, and the executors."""
