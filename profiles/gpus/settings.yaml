device: cuda
jobs_per_gpu: 1
