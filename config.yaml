# Where and how to run. Override any key with --config KEY=VALUE.
study: demo        # a ready study's name, or the path of a study file
results: results   # the output goes to <results>/<study>/
device: study      # what the study says; or auto, cpu, cuda
