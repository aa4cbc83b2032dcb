# shellcheck shell=bash disable=SC2154
# Installs the servers into the cache, for running as plain processes.

apicurio=2.3.1.Final

# The directory under the cache that holds a kind's programs.
package_of() { echo "${1%%-*}-${versions[$1]}"; }

install_kind() {
  local version=${versions[$1]} package
  package=$(package_of "$1")
  case $1 in
    mysql-5.7) once "$package" conda_install "mysql=$version" ;;
    mysql-*) once "$package" conda_install "mysql-server=$version" "mysql-client=$version" ;;
    mariadb) once "$package" unpack_mariadb ;;
    mariadb-11) once "$package" unpack_newest_mariadb ;;
    kafka-0.11)
      need_java
      once "$package" fetch_oldest_kafka
      ;;
    kafka)
      need_java
      once "$package" fetch_kafka
      ;;
  esac
}

# Kafka 4 needs Java 17, and running a source file needs the compiler.
need_java() {
  local home release
  if have javac; then
    home=$(dirname "$(dirname "$(realpath "$(command -v javac)")")")
    release=$(sed -n 's/^JAVA_VERSION="\([0-9]*\).*/\1/p' "$home/release" 2>/dev/null || true)
    if ((${release:-0} >= 17)); then
      PATH=$home/bin:$PATH
      return
    fi
  fi
  conda_tool openjdk-17 openjdk=17
}

# fetch_jars WHAT POM DIR [MAVEN_ARGUMENT...]
fetch_jars() {
  have mvn || conda_tool maven maven openjdk=17
  say "Installing $1 into $3"
  rm -rf "$3"
  mvn --batch-mode --quiet --file "$settings/$2" "${@:4}" \
    -DoutputDirectory="$3/libs" org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies ||
    die "could not fetch $1 from Maven Central; the reason is above"
}

fetch_kafka() { fetch_jars "Kafka ${versions[kafka]}" pom.xml "$1" -Dkafka.version="${versions[kafka]}"; }

fetch_oldest_kafka() {
  local version=${versions[kafka-0.11]}
  fetch_jars "Kafka $version" oldest-kafka.xml "$1" -Dkafka.version="$version"
}

# compiled CLASS KIND: prints the folder of that class from scripts/servers, built with the kind's jars.
compiled() {
  local folder
  folder=classes/$1-$(cksum <"$settings/$1.java" | cut -d' ' -f1)
  once "$folder" javac -J-XX:TieredStopAtLevel=1 -proc:none -cp "$cache/$(package_of "$2")/libs/*" "$settings/$1.java" -d
  echo "$cache/$folder"
}

# java_with NAME WHAT ARGUMENT...: becomes a JVM that has the jars of NAME.xml, so that the caller holds the JVM's own pid.
java_with() {
  local package
  package=$1-$(cksum <"$settings/$1.xml" | cut -d' ' -f1)
  need_java
  once "$package" fetch_jars "$2" "$1.xml"
  exec java -cp "$cache/$package/libs/*" "${@:3}"
}

# Becomes Apicurio's registry, in memory, on that loopback port. With --install it only installs it.
run_registry() {
  need_java
  once apicurio-$apicurio fetch_registry
  [[ $1 == --install ]] || exec java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xmx384m \
    -Dquarkus.http.host=127.0.0.1 "-Dquarkus.http.port=$1" -jar "$cache/apicurio-$apicurio"/*-runner.jar
}

fetch_registry() {
  have mvn || conda_tool maven maven openjdk=17
  say "Installing Apicurio Registry $apicurio into $1"
  rm -rf "$1"
  mvn --batch-mode --quiet "-Dartifact=io.apicurio:apicurio-registry-app:$apicurio:tar.gz:all" \
    -DoutputDirectory="$1" org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy ||
    die "could not fetch Apicurio Registry from Maven Central; the reason is above"
  tar -xzf "$1"/*.tar.gz -C "$1"
  rm "$1"/*.tar.gz
}

# Becomes a Python that has Confluent's client and ruff.
run_python() {
  local package
  package=python-$(cksum <"$root/tests/clients/requirements.txt" | cut -d' ' -f1)
  once "$package" make_python
  exec "$cache/$package/bin/python" "$@"
}

make_python() {
  python3 -c 'import ensurepip, sys; assert sys.version_info >= (3, 11)' 2>/dev/null || conda_tool python python=3.12
  say "Installing Confluent's Python client into $1"
  python3 -m venv --clear "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$root/tests/clients/requirements.txt" ||
    die "could not install tests/clients/requirements.txt from PyPI; the reason is above"
}

unpack_mariadb() {
  have apt-get || die "MariaDB comes from Debian's packages, and apt-get is not on PATH.
  On other systems, start a Docker engine: sudo systemctl start docker"
  local packages=(mariadb-server-core mariadb-server mariadb-client-core) libraries
  read_package_lists MariaDB "$1"
  mapfile -t libraries < <(apt-cache "${apt[@]:1}" depends "${packages[@]}" |
    grep -oP 'Depends: \Klib(aio|uring|numa|pmem|edit|ncurses|mariadb|pcre2)\S*' | sort -u)
  unpack_packages "${packages[@]}" "${libraries[@]}" "$1"
}

# From Debian 13, with all its libraries. Each program is then started by that release's loader.
unpack_newest_mariadb() {
  local keyring=/usr/share/keyrings/debian-archive-keyring.gpg libraries program loader
  local packages=(mariadb-server-core mariadb-server mariadb-client-core)
  [[ -e $keyring ]] || die "MariaDB ${versions[mariadb-11]} comes from Debian's packages, and $keyring is missing.
  Install the package debian-archive-keyring, or start a Docker engine: sudo systemctl start docker"
  echo "deb [signed-by=$keyring] http://deb.debian.org/debian trixie main" >"$1.list"
  read_package_lists "MariaDB ${versions[mariadb-11]}" "$1" \
    -o "Dir::Etc::SourceList=$1.list" -o Dir::Etc::SourceParts=- -o Dir::State::status=/dev/null
  mapfile -t libraries < <(apt-get "${apt[@]:1}" --simulate --no-install-recommends install "${packages[0]}" "${packages[2]}" |
    grep -oP '^Inst \K(lib|zlib)\S*')
  unpack_packages "${packages[@]}" "${libraries[@]}" "$1"
  rm "$1.list"
  loader=$(echo "$1/usr/lib/$(uname -m)-linux-gnu"/ld-linux*)
  for program in "$1"/usr/{sbin/mariadbd,bin/{mariadb,my_print_defaults,resolveip}}; do
    mv "$program" "$program.real"
    printf '#!/usr/bin/env bash\nexec %q --library-path %q %q "$@"\n' "$loader" "${loader%/*}" "$program.real" >"$program"
    chmod +x "$program"
  done
}

unpack_promtool() {
  have apt-get || die "the metrics are tested with promtool, and neither it nor apt-get is on PATH.
  It comes with Prometheus: https://prometheus.io/download/"
  read_package_lists promtool "$1"
  # Newer distributions give it a package of its own.
  local package=promtool
  apt-cache "${apt[@]:1}" show promtool 2>/dev/null | grep '^Version' >/dev/null || package=prometheus
  unpack_packages $package "$1"
}

# With a font, and with the libraries that this machine lacks.
unpack_chromium() {
  have apt-get || die "the status page is tested in Chromium, and neither it nor apt-get is on PATH.
  Install it with your system's package manager, such as: sudo dnf install chromium"
  local lacking
  read_package_lists Chromium "$1"
  mapfile -t lacking < <(apt-get "${apt[@]:1}" --simulate --no-install-recommends install chromium-headless-shell |
    grep -oP '^Inst \K(lib|chromium)\S*')
  ((${#lacking[@]})) || die "this distribution has no package chromium-headless-shell. Put Chromium or Chrome on PATH"
  unpack_packages "${lacking[@]}" fonts-dejavu-core "$1"
  echo "<fontconfig><dir>$1/usr/share/fonts</dir><cachedir>$1/fonts</cachedir></fontconfig>" >"$1/fonts.conf"
}

# read_package_lists NAME DIR [OPTION...]: sets $apt to options that keep apt inside DIR, so it needs no root.
read_package_lists() {
  say "Installing $1 into $2"
  rm -rf "$2"
  mkdir -p "$2"/apt/{lists/partial,cache}
  apt=(-qq -o "Dir::State::lists=$2/apt/lists" -o "Dir::Cache=$2/apt/cache" -o "APT::Sandbox::User=$(id -un)" "${@:3}")
  apt-get "${apt[@]}" update || die "apt-get could not read the package lists; the reason is above"
}

# unpack_packages PACKAGE... DIR: unpacks the distribution's packages without installing them.
unpack_packages() {
  local prefix=${*: -1} packages=("${@:1:$#-1}") deb
  (cd "$prefix/apt" && apt-get "${apt[@]}" download "${packages[@]}") ||
    die "could not download ${packages[*]}; the reason is above"
  for deb in "$prefix"/apt/*.deb; do dpkg -x "$deb" "$prefix"; done
  rm -rf "$prefix/apt"
}
