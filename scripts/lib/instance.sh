# shellcheck shell=bash disable=SC2154
# An instance is a named server or cluster: its stored description, its ports, and bringing it up.
# It has numbered nodes: one, or three for a Kafka cluster.

# load NAME[:NODE]: reads the instance's description, and sets $nodes to the nodes meant.
load() {
  name=${1%%:*}
  dir=$stack/$name
  [[ -e $dir/spec ]] || die "no instance is named $name in $stack. Start it: scripts/stack start $name"
  secured=no
  # shellcheck source=/dev/null
  source "$dir/spec"
  use_backend "$backend"
  mapfile -t nodes < <(seq "$size")
  if [[ $1 == *:* ]]; then
    [[ " ${nodes[*]} " == *" ${1#*:} "* ]] || die "$name has no node ${1#*:}; its nodes are ${nodes[*]}"
    nodes=("${1#*:}")
  fi
}

use_backend() {
  # shellcheck source=scripts/lib/process.sh
  source "$root/scripts/lib/process.sh"
  # shellcheck source=scripts/lib/docker.sh
  [[ $1 != docker ]] || source "$root/scripts/lib/docker.sh"
}

# No image has the oldest Kafka, or the class of a topic policy.
choose_backend() {
  if [[ ${kind:-} == kafka-0.11 || ${extra[*]:-} == *policy.class.name=* ]]; then
    echo process
    return
  fi
  case ${BINWAKE_STACK_BACKEND:-} in
    docker | process) echo "$BINWAKE_STACK_BACKEND" ;;
    '') if docker compose version >/dev/null 2>&1 && docker info >/dev/null 2>&1; then echo docker; else echo process; fi ;;
    *) die "BINWAKE_STACK_BACKEND is $BINWAKE_STACK_BACKEND; it must be docker or process" ;;
  esac
}

# Prints a port below the ephemeral range that nothing uses and no stack has reserved.
# The reservation is a link to the instance, so it outlives a stop and ends with the instance.
reserve_port() {
  local port
  mkdir -p "$cache/ports"
  find "$cache/ports" -xtype l -delete
  for port in $(shuf -i 12000-32000 -n 200); do
    if ! grep -qs ":$(printf %04X "$port") " /proc/net/tcp /proc/net/tcp6 && ln -sT "$dir" "$cache/ports/$port" 2>/dev/null; then
      echo "$port"
      return
    fi
  done
  die "found no free port between 12000 and 32000"
}

# 16 random bytes in Kafka's spelling. The first letter is fixed, because a dash there reads as an option.
kafka_uuid() { echo "b$(head -c 16 /dev/urandom | base64 | tr '+/' '-_' | cut -c2-22)"; }

# Stores the description that the options of `start` have set.
create() {
  local count=1 node
  [[ $kind != kafka* ]] || count=$((size * 3))
  [[ $kind/$secured != kafka/yes ]] || count=5
  for node in $(seq "$size"); do mkdir -p "$dir/$node"; done
  [[ $secured == no ]] || make_certificates
  ports=()
  while ((${#ports[@]} < count)); do ports+=("$(locked "$cache/locks/ports" reserve_port)"); done
  backend=$(choose_backend)
  cluster_id=$(kafka_uuid)
  declare -p kind size gtid replica_of full_jit secured extra options ports backend cluster_id |
    sed 's/^declare /declare -g /' >"$dir/spec.new"
  mv "$dir/spec.new" "$dir/spec"
}

# port_of NODE LISTENER: 0 is for clients, 1 for brokers, 2 for controllers; if secured, 3 for TLS and 4 for SASL.
port_of() { echo "${ports[($1 - 1) * 3 + $2]}"; }

broker_list() {
  local node list=
  for node in $(seq "$size"); do list+=,127.0.0.1:$(port_of "$node" 0); done
  echo "${list#,}"
}

start_broker() {
  if [[ $kind == kafka-0.11 ]]; then
    launch_oldest_kafka "listeners=PLAINTEXT://$(broker_list)" "zookeeper.connect=127.0.0.1:$(port_of 1 2)" "${extra[@]}"
    return
  fi
  local voters='' node properties=()
  for node in $(seq "$size"); do voters+=,$node@$(peer_address "$name" "$node" "$(port_of "$node" 2)" 9093); done
  local listeners
  listeners=CLIENT://$(bind_address "$(port_of "$1" 0)" 9092)
  listeners+=,INTERNAL://$(bind_address "$(port_of "$1" 1)" 19092)
  listeners+=,CONTROLLER://$(bind_address "$(port_of "$1" 2)" 9093)
  local advertised
  advertised=CLIENT://127.0.0.1:$(port_of "$1" 0)
  advertised+=,INTERNAL://$(peer_address "$name" "$1" "$(port_of "$1" 1)" 19092)
  if [[ $secured == yes ]]; then
    listeners+=,TLS://$(bind_address "$(port_of "$1" 3)" 9094),SASL://$(bind_address "$(port_of "$1" 4)" 9095)
    advertised+=,TLS://127.0.0.1:$(port_of "$1" 3),SASL://127.0.0.1:$(port_of "$1" 4)
    mapfile -t properties < <(secured_kafka_properties)
    light_jvm+=("${secured_jvm[@]}")
  fi
  properties+=("node.id=$1" "controller.quorum.voters=${voters#,}"
    "listeners=${listeners//0.0.0.0/}" "advertised.listeners=$advertised")
  if ((size > 1)); then
    properties+=({offsets.topic,transaction.state.log,default}.replication.factor=3
      transaction.state.log.min.isr=2 min.insync.replicas=2)
  fi
  launch_kafka "$1" "${properties[@]}" "${extra[@]}"
}

# The port doubles as the server id: it is unique on the machine, and outside the range that binwake derives.
start_mysql() {
  local arguments=("--server-id=${ports[0]}")
  [[ $gtid == on ]] || arguments+=(--loose-gtid-mode=OFF --loose-enforce-gtid-consistency=OFF)
  [[ $secured == no ]] || mapfile -t -O "${#arguments[@]}" arguments < <(secured_mysql_arguments)
  launch_mysql "${arguments[@]}" "${extra[@]}"
}

as_root() { mysql_client --user=root --default-character-set=utf8mb4 --comments "$@"; }

answers() {
  if [[ $kind == kafka* ]]; then
    [[ $(node_log "$1") == *'Kafka Server started'* ]]
  else
    as_root --connect-timeout=5 --execute 'DO 0' </dev/null >/dev/null 2>&1
  fi
}

await_node() {
  local deadline=$((SECONDS + 180))
  until answers "$1"; do
    [[ $(node_state "$1") != stopped ]] || die "$name ended while starting:"$'\n'"$(node_log "$1" | tail -n 20)"
    ((SECONDS < deadline)) || die "$name did not answer within 180 s:"$'\n'"$(node_log "$1" | tail -n 20)"
    sleep 0.15
  done
}

# Replicates from the start of the source's log, by GTID unless this instance has them off.
follow_source() {
  local address word=SOURCE change='CHANGE REPLICATION SOURCE' start='START REPLICA' more=', GET_SOURCE_PUBLIC_KEY = 1'
  address=$(load "$replica_of" && peer_address "$name" 1 "${ports[0]}" 3306)
  if [[ $kind == mysql-5.7 || $kind == mariadb* ]]; then word=MASTER change='CHANGE MASTER' start='START SLAVE' more=''; fi
  case $kind/$gtid in
    mariadb*/on) more+=', MASTER_USE_GTID = slave_pos' ;;
    mariadb*/off) more+=', MASTER_USE_GTID = no' ;;
    */on) more+=", ${word}_AUTO_POSITION = 1" ;;
  esac
  as_root <<<"$change TO ${word}_HOST = '${address%:*}', ${word}_PORT = ${address#*:}, ${word}_CONNECT_RETRY = 1,
    ${word}_USER = '$user', ${word}_PASSWORD = '$password' $more; $start"
}

provision_mysql() {
  as_root <"$settings/users.sql"
  [[ -z $replica_of ]] || follow_source
  touch "$dir/provisioned"
}

# Starts or resumes the nodes, all before waiting for any: a cluster's first node needs a majority.
bring_up() {
  local node waiting=()
  for node in "${nodes[@]}"; do
    case $(node_state "$node") in
      paused) node_resume "$node" ;;
      stopped)
        prepare "$kind"
        rm -f "$dir/$node/answered"
        if [[ $kind == kafka* ]]; then start_broker "$node"; else start_mysql; fi
        ;;
    esac
    [[ -e $dir/$node/answered ]] || waiting+=("$node")
  done
  for node in "${waiting[@]}"; do
    await_node "$node"
    touch "$dir/$node/answered"
  done
  [[ $kind == kafka* || -e $dir/provisioned ]] || provision_mysql
}

# describe [FIELD]: the instance as one line of JSON, or one field of it as plain text.
describe() {
  local node states=() fields i json=''
  for node in "${nodes[@]}"; do states+=("$(node_state "$node")"); done
  fields=(name "$name" kind "$kind" backend "$backend" dir "$dir"
    state "$(printf '%s\n' "${states[@]}" | sort -u | paste -sd,)")
  if [[ $kind == kafka* ]]; then
    fields+=(brokers "$(broker_list)")
  else
    fields+=(host 127.0.0.1 port "${ports[0]}" server_id "${ports[0]}" gtid "$gtid" user "$user" password "$password")
  fi
  [[ $secured == no ]] || fields+=(certificates "$dir/tls")
  if [[ $kind/$secured == kafka/yes ]]; then
    fields+=(tls "127.0.0.1:${ports[3]}" sasl "127.0.0.1:${ports[4]}" user "$user" password "$password")
  fi
  for ((i = 0; i < ${#fields[@]}; i += 2)); do
    local key=${fields[i]} value=${fields[i + 1]}
    if [[ $key == "${1:-}" ]]; then
      echo "$value"
      return
    fi
    value=${value//\\/\\\\}
    [[ $key == port || $key == server_id ]] || value=\"${value//\"/\\\"}\"
    json+=,\"$key\":$value
  done
  (($# == 0)) || die "$name has no field $1"
  echo "{${json#,}}"
}
