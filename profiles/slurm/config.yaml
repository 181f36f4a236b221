# Submits every job but the downloads to Slurm. The results must lie on a file system that the nodes share.
# Name partitions with --config gpu_partition=NAME cpu_partition=NAME, and an account with
# --default-resources slurm_account=NAME.
executor: slurm
jobs: 100
local-cores: 2
retries: 3        # A retry goes on where its job stopped, and asks for more memory and time.
keep-going: true
latency-wait: 60
