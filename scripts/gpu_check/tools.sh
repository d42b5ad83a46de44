# Finds what gpu-check runs, and the libraries that those load.
# shellcheck shell=bash disable=SC2034,SC2154  # gpu-check has the other ends of the variables

python=${PYTHON:-python3}
toolkit=${CUDA_HOME:-${CUDA_PATH:-/usr/local/cuda}}
library_path=${LD_LIBRARY_PATH:-}
found_libraries=''
missing_libraries=()

query() { timeout --signal=KILL 5 "$@" 2>/dev/null || true; }

first_command() {
  local name
  for name; do command -v "$name" && break; done || true
}

# Where Python has a package, without importing it. That of NVIDIA's wheels can be in several places.
package_folders() {
  query "$python" -c 'import importlib.util as u, sys; print(*u.find_spec(sys.argv[1]).submodule_search_locations, sep="\n")' "$1"
}

find_executables() {
  if [[ -z $bin && -f $root/CMakeLists.txt ]]; then
    install_missing "${build_packages[@]}" "${test_packages[@]}"
    configure tests
    cmake --build "$root/build" --parallel "$(nproc)" --target bench device_tests layerbench >&2
    bin=$root/build
  fi
  bin=${bin:-$root/bin}
  [[ -x $bin/bench && -x $bin/device_tests ]] || fail "$bin lacks bench or device_tests"
}

# add_folder_of LIBRARY FOLDER...: adds the first that has it to library_path.
add_folder_of() {
  local folder
  for folder in "${@:2}"; do
    [[ -f $folder/$1 ]] || continue
    [[ :$library_path: == *:"$folder":* ]] || library_path+=${library_path:+:}$folder
    return 0
  done
  return 1
}

# Adds the folders of the libraries that the loader can't find to library_path.
find_libraries() {
  local library folder folders=(${NCCL_HOME:+"$NCCL_HOME"/lib} "$toolkit"/lib{64,})
  [[ -z ${CUDNN_HOME:-} ]] || folders=("$CUDNN_HOME"/{,nvidia/*/}lib "${folders[@]}")
  while read -r folder; do folders+=("$folder"/*/lib); done < <(package_folders nvidia)
  for library in $(ldd "$bin/bench" 2>/dev/null | sed -n 's/ => not found//p' | sort -u); do
    add_folder_of "$library" "${folders[@]}" || missing_libraries+=("$library")
  done
  # bench opens cuDNN, and cuDNN NVRTC, only when a case needs them. A build on this machine knows where they are.
  [[ ! -f $bin/generated/build_config.h ]] || return 0
  for library in libcudnn.so.9 $(ldd "$bin/bench" 2>/dev/null | sed -n 's/^\slibcudart\(\S*\).*/libnvrtc\1/p'); do
    [[ $(PATH=$PATH:/sbin query ldconfig -p) == *"$library "* ]] || add_folder_of "$library" "${folders[@]}" || true
  done
}

find_tools() {
  torch=$(package_folders torch)
  # Not from NVIDIA's wheel, which lacks the helper that starts the program.
  sanitizer=$(first_command compute-sanitizer "$toolkit"/{bin,compute-sanitizer}/compute-sanitizer \
    ${CONDA_PREFIX:+"$CONDA_PREFIX/bin/compute-sanitizer"})
  launcher=$(first_command ${MPIEXEC:+"$MPIEXEC"} "$bin/mpirun" mpirun mpiexec)
}

# A bundle has no build_config.h. It has the CPU back end, and a launcher if it has MPI.
is_built_without() { grep -qs "LAYERBENCH_$1 0" "$bin/generated/build_config.h"; }
has_mpi() { [[ -x $bin/mpirun ]] || grep -qs 'LAYERBENCH_MPI 1' "$bin/generated/build_config.h"; }

has_two_gpus() { [[ $(query nvidia-smi -L) == *"GPU 1:"* && ${CUDA_VISIBLE_DEVICES-0,1} == *,* ]]; }
