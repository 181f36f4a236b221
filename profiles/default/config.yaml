# Snakemake applies this profile by itself. `--workflow-profile none` leaves it out.
rerun-incomplete: true  # An artifact is whole or absent, so a killed job is always safe to take up again.
nolock: true            # The workflow holds a lock of its own, which a killed run cannot leave behind.
scheduler: greedy       # The default starts a solver whenever a job ends.
scheduler-subsample: 8  # It wakes ever more often as jobs end, and would spend a core on the ready jobs' inputs.
logger: pubdef          # A line for each finished job, or a dry run's table. -p shows Snakemake's full output.
force-use-threads: true # Each job starts a process of its own, so Snakemake need not start one too.
