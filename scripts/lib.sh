# Shared by the scripts. They write to standard error, so that standard output carries results only.
# shellcheck shell=bash disable=SC2034

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/layerbench

build_packages=(g++ cmake ninja-build ccache git libbenchmark-dev libfmt-dev libhwloc-dev libcli11-dev libdlpack-dev
  libdnnl-dev libhwy-dev libopenmpi-dev openmpi-bin zlib1g-dev libpcre2-dev rapidjson-dev libboost-dev libjs-chart.js)
test_packages=(libgtest-dev libgmock-dev libboost-context-dev libbenchmark-tools python3-pytest python3-scipy dpkg-dev file
  iproute2 gdb patchelf python3-venv)
# For the tests of the dashboard, which skip without them. Ubuntu has Chromium only as a snap.
browser_packages=()
if grep -qsx ID=debian /etc/os-release; then browser_packages=(chromium chromium-driver python3-selenium); fi
# For tests/cluster. Installing them would add users and start daemons, so they are only unpacked, in $slurm_root.
slurm_packages=(slurmctld slurmd slurm-client munge)
slurm_root=$cache/slurm

# Open MPI refuses root, and more ranks than cores, unless told.
mpi_permissions=(OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
  PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)

say() { echo "${0##*/}: $*" >&2; }

fail() {
  say "$@"
  exit 2
}

# Installs those of the given Debian packages that are missing.
install_missing() {
  [[ -z ${LAYERBENCH_NO_INSTALL:-} ]] || return 0
  if ! command -v apt-get >/dev/null; then
    say "no apt-get here, so nothing is installed; the Debian names of what is needed: $*"
    return 0
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null ||
      fail "as root, run: apt-get install ${missing[*]} (or set LAYERBENCH_NO_INSTALL=1 if they are elsewhere)"
    as_root=(sudo)
  fi
  say "installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying with the lists at hand"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Unpacks Slurm and whatever it needs that is not installed. Only root can use it, and the tests skip without it.
unpack_slurm() {
  [[ -z ${LAYERBENCH_NO_INSTALL:-} && $EUID == 0 && ! -d $slurm_root ]] && command -v apt-get >/dev/null || return 0
  say "unpacking ${slurm_packages[*]} in $slurm_root"
  local new=$slurm_root.new
  rm -rf "$new"
  mkdir -p "$new"/{usr,debs/partial}
  apt-get update -qq >&2 || say "apt-get update failed; trying with the lists at hand"
  if quietly apt-get install -y --download-only --no-install-recommends -o "Dir::Cache::Archives=$new/debs" \
    "${slurm_packages[@]}" && find "$new/debs" -name '*.deb' -print0 | xargs -0 -I{} dpkg-deb --extract {} "$new"; then
    rm -r "$new/debs"
    mv "$new" "$slurm_root"
  else
    rm -r "$new"
    say "Slurm is not to be had, so the tests on several nodes will skip"
  fi
}

# The words that start $1 ranks on this machine. Left alone, Open MPI binds each of two ranks to one core.
local_launcher() {
  (($1 <= $(nproc))) || say "$1 ranks share $(nproc) cores, so they will slow each other down"
  echo env "${mpi_permissions[@]}" mpirun -n "$1" --bind-to none
}

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    echo "$output" >&2
    return 1
  }
}

# Configures a preset, with further options from the arguments and from CMAKE_ARGS.
configure() {
  local preset=$1 options
  shift
  read -ra options <<<"${CMAKE_ARGS:-}"
  # A folder that plain CMake has made keeps its generator.
  if [[ $preset =~ ^(default|tests)$ && -f $root/build/Makefile ]]; then options+=(-G "Unix Makefiles"); fi
  (cd "$root" && quietly cmake --preset "$preset" "${options[@]}" "$@")
}

build() {
  (cd "$root" && cmake --build --preset "$1" --parallel "$(nproc)" >&2)
}

# The value of a CMake variable in build/.
cached() { sed -n "s/^$1:[A-Z]*=//p" "$root/build/CMakeCache.txt"; }

has_cuda() { grep -q 'LAYERBENCH_CUDA 1' "$root/build/generated/build_config.h"; }

# context KEY FILE: a value from the context of a result file, where each key has a line of its own.
context() { sed -n '/^  "benchmarks"/q; s/^    "\('"$1"'\)": "\?\(.*[^",]\)"\?,\?$/\2/p' "$2"; }

# As one part of a path, neither hidden nor a flag.
file_name() { printf %s "$1" | LC_ALL=C tr -cs 'A-Za-z0-9._' - | sed 's/^[-.]*//; s/-$//; s/^$/unnamed/' | cut -c1-80; }

# result_label SUITE SELECTION. Flags that select cases, each on a line, make it another suite.
result_label() { echo "$(file_name "$1")${2:+-$(printf %s "$2" | sha256sum | cut -c1-6)}"; }

# result_path FILE LABEL: its place in results/, MACHINE/TIME_LABEL_REVISION.json, which sorts by age.
result_path() {
  local revision
  revision=$(file_name "$(context revision "$1")")
  echo "$(file_name "$(context machine "$1")")/$(date -u --reference="$1" +%Y%m%dT%H%M%S.%3NZ)_$2_${revision//_/-}.json"
}
