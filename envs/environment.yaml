# From the repository's root: conda env create --file envs/environment.yaml
name: voxloom
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - make
  - pip
  - pip: # paths start from this file's folder
      - --constraint constraints.txt
      - --editable ..
