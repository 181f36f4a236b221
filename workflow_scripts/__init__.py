"""One script for each kind of job. Its function of the same name fills the job's output."""
