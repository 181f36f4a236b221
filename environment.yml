# From a checkout:  micromamba create -f environment.yml  (or conda env create, or mamba)
# On a machine with an NVIDIA driver, conda picks a CUDA build of PyTorch.
name: pubdef
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch>=2.11
  - torchvision>=0.26
  - pip
  - pip:
      - .
