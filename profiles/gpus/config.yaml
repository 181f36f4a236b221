# One machine with one or more GPUs. Each job gets a device of its own, among CUDA_VISIBLE_DEVICES.
configfile: settings.yaml   # Not `config:`, which any --config on the command line would replace.
cores: all
retries: 1
keep-going: true
