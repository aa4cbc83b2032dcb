# shellcheck shell=bash disable=SC2154
# Runs servers as plain processes. docker.sh has the same functions for containers.
# Functions that take a node number act on the instance that `load` has read.

light_jvm=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData)
# What Kafka's own start script gives a broker.
full_jvm=(-Xms1g -Xmx1g -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35
  -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15)
# ZGC collects beside the broker's work, and needs room for what that allocates meanwhile.
low_pause_jvm=(-Xms2g -Xmx2g -XX:+UseZGC -XX:+AlwaysPreTouch -XX:MaxInlineLevel=15)
quiet_jvm=(-Dorg.slf4j.simpleLogger.defaultLogLevel=warn)

prepare() { install_kind "$1"; }

# The address at which other servers reach a listener: peer_address NAME NODE HOST_PORT CONTAINER_PORT
peer_address() { echo "127.0.0.1:$3"; }

# The address that a listener binds: bind_address HOST_PORT CONTAINER_PORT
bind_address() { echo "127.0.0.1:$1"; }

# Prints the node's pid if it is alive. The command line tells it from a later owner of the number.
node_pid() {
  local pid
  pid=$(cat "$dir/$1/pid" 2>/dev/null) && grep -qsF "$dir/$1/" "/proc/$pid/cmdline" && echo "$pid"
}

node_state() {
  local pid
  if ! pid=$(node_pid "$1"); then
    echo stopped
  elif grep -qs '^State:.T' "/proc/$pid/status"; then
    echo paused
  else
    echo running
  fi
}

node_log() { cat "$dir/$1/log"; }

signal_node() {
  local pid
  if pid=$(node_pid "$1"); then kill "-$2" "$pid" 2>/dev/null || true; fi
}

node_pause() { signal_node "$1" STOP; }

node_resume() { signal_node "$1" CONT; }

# node_end NODE SIGNAL: returns once the last thread is gone, and with it the ports and file locks.
node_end() {
  local pid deadline=$((SECONDS + 60))
  pid=$(node_pid "$1") || return 0
  signal_node "$1" "$2"
  node_resume "$1"
  while grep -qs '^State:.[^ZX]' "/proc/$pid"/task/*/status; do
    ((SECONDS < deadline)) || signal_node "$1" KILL
    sleep 0.05
  done
}

node_remove() { node_end "$1" KILL; }

# detach NODE COMMAND...: the server gets neither our terminal, our pipes nor our lock.
detach() {
  local home=$dir/$1
  [[ ! -e $home/log ]] || cat "$home/log" >>"$home/earlier.log"
  : >"$home/log"
  setsid "${@:2}" </dev/null >>"$home/log" 2>&1 9>&- &
  echo $! >"$home/pid"
  until node_pid "$1" >/dev/null || ! kill -0 $! 2>/dev/null; do sleep 0.01; done
}

# Sets $base, and $server and $client to the commands of this kind.
find_mysql() {
  base=$cache/$(package_of "$kind")
  server=("$base/bin/mysqld")
  client=("$base/bin/mysql")
  if [[ $kind == mariadb* ]]; then
    local triplet
    triplet=$(uname -m)-linux-gnu
    local libraries=LD_LIBRARY_PATH=$base/usr/lib/$triplet:$base/lib/$triplet
    # This one has a C library of its own, which no other program may get.
    [[ $kind != mariadb-11 ]] || libraries=LD_LIBRARY_PATH=
    base=$base/usr
    server=(env "$libraries" "$base/sbin/mariadbd")
    client=(env "$libraries" "$base/bin/mariadb")
  fi
  server+=("--defaults-file=$settings/mysql.cnf" "--basedir=$base")
  # The build of 5.7 looks for its plugins in the wrong folder.
  [[ $base != */mysql-5.7* ]] || server+=("--plugin-dir=$base/lib/plugin")
  ((EUID != 0)) || server+=(--user=root)
}

# initialise_mysql ARGUMENT... DIR
initialise_mysql() {
  local home=${*: -1} initialise=("${server[@]}" --initialize-insecure)
  if [[ $kind == mariadb* ]]; then
    initialise=("${server[@]:0:2}" "$base/bin/mariadb-install-db" "${server[@]:3}"
      --auth-root-authentication-method=normal --skip-test-db --force)
  fi
  rm -rf "$home"
  mkdir -p "$home"
  "${initialise[@]}" "--datadir=$home/data" --server-id=1 --skip-log-bin "${@:1:$#-1}" >"$home/log" 2>&1 ||
    die "could not initialise $kind:"$'\n'"$(tail -n 20 "$home/log")"
  # Without this file each copy makes up a server_uuid of its own.
  rm -f "$home/data/auto.cnf"
}

# Copies an initialised data directory, of which there is one for each value of the settings that it fixes.
copy_mysql_data() {
  local fixed=() argument template
  for argument; do
    [[ ! $argument =~ ^--(lower.case.table.names|innodb.page.size) ]] || fixed+=("$argument")
  done
  template=data/$(package_of "$kind")-$(cat "$settings/mysql.cnf" - <<<"${fixed[*]}" | cksum | cut -d' ' -f1)
  once "$template" initialise_mysql "${fixed[@]}"
  rm -rf "$dir/1/copying"
  cp -R --sparse=always "$cache/$template/data" "$dir/1/copying"
  mv "$dir/1/copying" "$dir/1/data"
}

launch_mysql() {
  find_mysql
  [[ -d $dir/1/data ]] || copy_mysql_data "$@"
  mkdir -p "$dir/1/tmp"
  # A killed server that nobody has reaped yet would still seem to hold this lock.
  rm -f "$dir/1/data/mysqld.sock.lock"
  # The socket's path is relative to the data directory, because an absolute one may pass 107 bytes.
  detach 1 "${server[@]}" "--datadir=$dir/1/data" "--tmpdir=$dir/1/tmp" --socket=mysqld.sock --pid-file=mysqld.pid \
    --bind-address=127.0.0.1 "--port=${ports[0]}" --secure-file-priv= "$@"
}

# truncate_data FILE BYTES
truncate_data() { truncate --no-create "--size=$2" "$dir/1/data/$1"; }

mysql_client() {
  find_mysql
  "${client[@]}" --no-defaults --protocol=tcp --host=127.0.0.1 "--port=${ports[0]}" "$@"
}

kafka_class_path() { echo "$cache/$(package_of kafka)/libs/*"; }

kafka_java() {
  install_kind kafka
  java "${light_jvm[@]}" "${quiet_jvm[@]}" -cp "$(kafka_class_path)${CLASSPATH:+:$CLASSPATH}" "$@"
}

kafka_consumer() {
  kafka_java org.apache.kafka.tools.consumer.ConsoleConsumer --bootstrap-server "$(broker_list)" "$@"
}

# format_kafka PROPERTIES_FILE DIR
format_kafka() {
  rm -rf "$2"
  mkdir -p "$2"
  cat "$1" - <<<"log.dirs=$2/data" >"$2/server.properties"
  kafka_java kafka.tools.StorageTool format --cluster-id "$cluster_id" --config "$2/server.properties" >"$2/log" 2>&1 ||
    die "could not format Kafka's storage:"$'\n'"$(tail -n 20 "$2/log")"
}

# Formatted directories differ in their ids alone, so a copy saves starting a JVM.
copy_kafka_data() {
  local home=$dir/$1 template
  template=data/$(package_of kafka)
  once "$template" format_kafka "$home/server.properties"
  cp -RT "$cache/$template/data" "$home/data"
  printf '%s\n' version=1 "node.id=$1" "cluster.id=$cluster_id" "directory.id=$(kafka_uuid)" >"$home/data/meta.properties"
}

# write_kafka_properties NODE PROPERTY...
write_kafka_properties() {
  {
    awk -F= '/^KAFKA_/ { key = tolower(substr($1, 7)); gsub("_", ".", key); print key substr($0, length($1) + 1) }' \
      "$settings/kafka.env"
    printf '%s\n' "log.dirs=$dir/$1/data" "${@:2}"
  } >"$dir/$1/server.properties"
}

# launch_oldest_kafka PROPERTY...
launch_oldest_kafka() {
  write_kafka_properties 1 inter.broker.listener.name=PLAINTEXT listener.security.protocol.map=PLAINTEXT:PLAINTEXT "$@"
  detach 1 java "${light_jvm[@]}" -Xmx512m -Dzookeeper.forceSync=no \
    -cp "$cache/$(package_of "$kind")/libs/*:$(compiled OldestKafka "$kind")" OldestKafka "$dir/1/server.properties"
}

# launch_kafka NODE PROPERTY...
launch_kafka() {
  local home=$dir/$1 jvm=("${light_jvm[@]}" -Xms128m -Xmx768m) classes
  [[ $full_jit != yes ]] || jvm=("${full_jvm[@]}")
  [[ $full_jit != low-pause ]] || jvm=("${low_pause_jvm[@]}")
  classes=$(kafka_class_path)
  [[ $* != *policy.class.name=* ]] || classes+=:$(compiled TopicPolicy kafka)
  write_kafka_properties "$@"
  [[ -d $home/data ]] || copy_kafka_data "$1"
  detach "$1" java "${jvm[@]}" "${quiet_jvm[@]}" -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info \
    -Dorg.slf4j.simpleLogger.showDateTime=true -Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS \
    -cp "$classes" kafka.Kafka "$home/server.properties"
}
