# Where and how to run. Override any key with --config KEY=VALUE. None of them reruns anything.
study: demo         # a ready study's name, or the path of a study file
results: results    # the output goes to <results>/<study>/
device: study       # what the study says; or auto, cpu, cuda
jobs_per_gpu: auto  # on one machine: 1, or 4 for a study as light as the demo
max_runtime: 1440   # on a cluster: the most minutes that a job asks for
work_ahead: true    # start jobs from a process that has imported torch already
