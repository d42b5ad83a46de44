# All that it takes to build and test layerbench without root. See docs/installing.md.
name: layerbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cxx-compiler
  - gxx=14  # the newest that the nvcc of CUDA 12.8 takes
  - cmake>=3.22
  - ninja
  - git
  - pip  # for cuDNN's frontend, which conda-forge lacks
  - benchmark=1.9
  - cli11
  - dlpack
  - fmt=12
  - libboost-devel
  - libhwloc
  - pcre2
  - rapidjson
  - zlib
  - mpich
  # The CPU back end shares its OpenMP threads with oneDNN.
  - onednn=3.*=omp_*
  - libhwy=1.4
  # The tests
  - gmock
  - gtest
  - pytest
  - scipy
variables:
  LAYERBENCH_NO_INSTALL: "1"  # the scripts leave apt alone
