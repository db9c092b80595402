"""The service's side of a run: the job, the runner's calls and their tokens."""
