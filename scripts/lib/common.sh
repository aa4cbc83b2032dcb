# shellcheck shell=bash
# Paths and small tools that all scripts share.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${BINWAKE_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/binwake}

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# locked FILE COMMAND...: runs the command in a subshell that holds the lock on descriptor 9.
locked() {
  mkdir -p "$(dirname "$1")"
  (
    flock 9
    "${@:2}"
  ) 9>"$1"
}

# once NAME COMMAND...: has `COMMAND... DIR` fill $cache/NAME, unless an earlier call finished that.
once() {
  [[ -e $cache/$1/.complete ]] || locked "$cache/locks/$1" fill_cache "$cache/$1" "${@:2}"
}

fill_cache() {
  [[ ! -e $1/.complete ]] || return 0
  "${@:2}" "$1" >&2
  touch "$1/.complete"
}

# conda_install PACKAGE... DIR
conda_install() {
  local prefix=${*: -1} packages=("${@:1:$#-1}") tool
  # The history is written last, so a prefix that names a package there is whole.
  if grep -qs '^+' "$prefix/conda-meta/history"; then return; fi
  for tool in micromamba mamba conda; do
    if have $tool; then
      say "Installing ${packages[*]} into $prefix"
      rm -rf "$prefix"
      $tool create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" ||
        die "could not install ${packages[*]} from conda-forge; the reason is above"
      return
    fi
  done
  die "${packages[*]} comes from conda-forge, and none of micromamba, mamba and conda is on PATH. Install one:
  \"\$SHELL\" <(curl -L https://micro.mamba.pm/install.sh)"
}

# conda_tool NAME PACKAGE...: installs the packages once and puts their programs first on PATH.
conda_tool() {
  once "$1" conda_install "${@:2}"
  PATH=$cache/$1/bin:$PATH
}

# Checks for what `cargo build` needs. Missing Debian packages are installed if we are root.
need_build_tools() {
  local missing=() tool
  [[ ! -x $HOME/.cargo/bin/cargo ]] || PATH=$PATH:$HOME/.cargo/bin
  have cargo || die "Rust is not installed. Install it:
  curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh"
  for tool in gcc g++ make pkg-config; do
    have $tool || missing+=("$tool")
  done
  pkg-config --exists openssl 2>/dev/null || missing+=(libssl-dev)
  pkg-config --exists zlib 2>/dev/null || missing+=(zlib1g-dev)
  apt_install "the build" "${missing[@]}"
}

# The same for `--features kerberos`. The last package is needed where the program runs.
need_kerberos_libraries() {
  local missing=()
  pkg-config --exists mit-krb5-gssapi 2>/dev/null || missing+=(libkrb5-dev)
  pkg-config --exists libsasl2 2>/dev/null || missing+=(libsasl2-dev)
  compgen -G '/usr/lib/llvm*/lib/libclang.so*' >/dev/null || have clang || missing+=(libclang-dev)
  [[ -n $(find /usr/lib* -maxdepth 3 -name 'libgssapiv2.so*' 2>/dev/null) ]] || missing+=(libsasl2-modules-gssapi-mit)
  apt_install Kerberos "${missing[@]}"
}

# apt_install WHAT_NEEDS_THEM PACKAGE...
apt_install() {
  (($# > 1)) || return 0
  if ((EUID != 0)) || ! have apt-get; then
    die "$1 needs ${*:2}. On Debian or Ubuntu:
  sudo apt-get update && sudo apt-get install ${*:2}"
  fi
  apt-get update -qq >&2
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${@:2}" >&2
}

# The directory for the data, logs and pids of this checkout's servers.
stack_dir() {
  realpath -m "${BINWAKE_STACK_DIR:-$cache/stacks/$(cksum <<<"$root" | cut -d' ' -f1)}"
}
