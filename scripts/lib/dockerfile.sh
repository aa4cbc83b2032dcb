# shellcheck shell=bash disable=SC2034,SC2154
# Runs a Dockerfile's steps in debootstrap trees, and programs in the result, without an engine. It needs root.
# It knows the forms that our Dockerfiles use, and stops at any other. The network is the machine's own.

# What the instructions so far have made of the current stage.
declare tree workdir user
declare -a variables volumes entrypoint

bootstrap_debian() {
  rm -rf "$2"
  debootstrap --variant=minbase "$1" "$2"
}

# Stands in for the official image, with the same packages and this machine's toolchain.
add_rust() {
  local sysroot
  [[ $(rustc --version) == "rustc $1 "* ]] || die "the Dockerfile builds with Rust $1. Run: rustup default $1"
  sysroot=$(rustc --print sysroot)
  in_tree sh -c 'apt-get update && apt-get install --yes --no-install-recommends ca-certificates gcc libc6-dev &&
    rm -rf /var/lib/apt/lists/*'
  cp -RL "$sysroot/bin" "$sysroot/lib" "$tree/usr/local/"
  cp /etc/ssl/certs/ca-certificates.crt "$tree/etc/cargo-ca.crt"
  mapfile -t -O "${#variables[@]}" variables < <(env | grep -E '^(CARGO_PROFILE_\w+|CARGO_BUILD_JOBS|C(XX)?FLAGS)=')
  variables+=(CARGO_HTTP_CAINFO=/etc/cargo-ca.crt)
}

# start_stage IMAGE DIR
start_stage() {
  [[ $1 =~ ^debian:([a-z]+)-slim$ || $1 =~ ^rust:([0-9.]+)-slim-([a-z]+)$ ]] || die "no tree stands in for the image $1"
  local suite=${BASH_REMATCH[-1]} rust=${BASH_REMATCH[1]}
  tree=$2 workdir=/ user=0:0 volumes=() entrypoint=()
  variables=(PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin)
  once "debian-$suite" bootstrap_debian "$suite"
  cp -a "$cache/debian-$suite" "$tree"
  cp -L /etc/hosts /etc/resolv.conf "$tree/etc/"
  [[ $1 != rust:* ]] || add_rust "$rust"
}

# build_image CONTEXT DIR: each stage becomes a tree in DIR, and the last one stays the current stage.
build_image() {
  local instruction rest words
  # Without -r, read joins the lines that end in a backslash.
  # shellcheck disable=SC2162
  while read -u 8 instruction rest; do
    say "== $instruction $rest"
    read -ra words <<<"$rest"
    case "$instruction $rest" in
      FROM\ *) start_stage "${words[0]}" "$2/${words[2]:-last}" ;;
      RUN\ *) in_tree sh -c "$rest" ;;
      'COPY . .') (cd "$1" && sed -n 's/^!//p' .dockerignore | xargs cp -R --parents --target-directory "$tree$workdir") ;;
      COPY\ --from=*) cp -a "$2/${words[0]#*=}${words[1]}" "$tree${words[2]}" ;;
      WORKDIR\ /*) workdir=$rest && mkdir -p "$tree$workdir" ;;
      ENV\ *=*) variables+=("${words[@]}") ;;
      VOLUME\ /*) volumes+=("${words[@]}") ;;
      USER\ *) user=$rest ;;
      ENTRYPOINT\ \[*) mapfile -t entrypoint < <(grep -oP '"\K[^",]+(?=")' <<<"$rest") ;;
      CMD\ \[*) ;;
      *) die "this script does not know the instruction $instruction $rest" ;;
    esac
  done 8< <(grep -vE '^\s*(#|$)' "$1/Dockerfile")
}

# Becomes the command, as process 1 of the current stage, in namespaces whose mounts end with it.
# enter rw|ro COMMAND...: on a read-only root, only the stage's volumes can be written.
enter() {
  # shellcheck disable=SC2016
  exec unshare --mount --pid --fork --kill-child bash -ec '
    tree=$1 mode=$2 volumes=$3
    mount --bind "$tree" "$tree"
    for volume in $volumes; do mount --bind "$tree$volume" "$tree$volume"; done
    mount -t proc proc "$tree/proc"
    mount -o "remount,bind,$mode" "$tree"
    exec "${@:4}"' enter "$tree" "$1" "${volumes[*]}" \
    chroot "--userspec=$user" --groups= "$tree" env --ignore-environment "--chdir=$workdir" "${variables[@]}" "${@:2}"
}

in_tree() { (enter rw "$@"); }
