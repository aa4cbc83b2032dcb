# shellcheck shell=bash disable=SC2154
# Runs servers as containers of docker-compose.yml's services, in place of the functions of process.sh.
# All containers of one stack share a compose project, and so a network.

project=binwake-$(cksum <<<"$stack" | cut -d' ' -f1)

compose() { docker compose --file "$root/docker-compose.yml" --project-name "$project" "$@"; }

container_of() { echo "$project-${1//[._]/-}-$2"; }

container() { container_of "$name" "$1"; }

image_of() {
  case $1 in
    kafka) echo "apache/kafka:${versions[$1]}" ;;
    *) echo "${1%%-*}:${versions[$1]}" ;;
  esac
}

prepare() {
  docker image inspect "$(image_of "$1")" >/dev/null 2>&1 || docker pull --quiet "$(image_of "$1")" >&2
}

peer_address() { echo "$(container_of "$1" "$2"):$4"; }

bind_address() { echo "0.0.0.0:$2"; }

node_state() {
  case $(docker inspect --format '{{.State.Status}}' "$(container "$1")" 2>/dev/null) in
    running) echo running ;;
    paused) echo paused ;;
    *) echo stopped ;;
  esac
}

node_log() {
  docker logs --since "$(docker inspect --format '{{.State.StartedAt}}' "$(container "$1")")" "$(container "$1")" 2>&1
}

node_pause() { [[ $(node_state "$1") != running ]] || docker pause "$(container "$1")" >/dev/null; }

node_resume() { [[ $(node_state "$1") != paused ]] || docker unpause "$(container "$1")" >/dev/null; }

node_end() {
  node_resume "$1"
  [[ $(node_state "$1") == stopped ]] || docker stop --signal "$2" -t 60 "$(container "$1")" >/dev/null
}

node_remove() { docker rm --force --volumes "$(container "$1")" >/dev/null 2>&1 || true; }

# run_container NODE ARGUMENT...: the lock keeps two first containers from both creating the network.
# The certificates get a path of their own, because the server's user may not enter the image's /root.
run_container() {
  local secure=()
  [[ $secured == no ]] || secure=(--volume "$dir/tls:/tls:ro,z")
  set -- "${@//"$dir/tls"//tls}"
  [[ $kind/$secured != kafka/yes ]] || secure+=(--publish "127.0.0.1:${ports[3]}:9094" --publish "127.0.0.1:${ports[4]}:9095")
  if docker container inspect "$(container "$1")" >/dev/null 2>&1; then
    docker start "$(container "$1")" >/dev/null
  else
    locked "$stack/.locks/.compose" compose run --detach --no-deps --name "$(container "$1")" \
      "${secure[@]}" "${@:2}" >/dev/null
  fi
}

launch_mysql() {
  MYSQL_IMAGE=$(image_of "$kind") run_container 1 --publish "127.0.0.1:${ports[0]}:3306" mysql --secure-file-priv= "$@"
}

truncate_data() {
  docker run --rm --volumes-from "$(container 1)" --entrypoint truncate "$(image_of "$kind")" \
    --no-create "--size=$2" "/var/lib/mysql/$1"
}

mysql_client() {
  local program=mysql
  [[ $kind != mariadb* ]] || program=mariadb
  docker exec --interactive "$(container 1)" $program --no-defaults --protocol=tcp --host=127.0.0.1 "$@"
}

kafka_consumer() {
  docker exec "$(container 1)" /opt/kafka/bin/kafka-console-consumer.sh --bootstrap-server localhost:19092 "$@"
}

launch_kafka() {
  local environment=(--env "CLUSTER_ID=$cluster_id") property key
  [[ $full_jit != low-pause ]] ||
    environment+=(--env "KAFKA_JVM_PERFORMANCE_OPTS=${low_pause_jvm[*]}")
  [[ $full_jit != no ]] ||
    environment+=(--env "KAFKA_JVM_PERFORMANCE_OPTS=${light_jvm[*]}" --env "KAFKA_HEAP_OPTS=-Xms128m -Xmx768m")
  for property in "${@:2}"; do
    key=${property%%=*}
    key=${key//_/__}
    key=${key//./_}
    key=${key//-/___}
    environment+=(--env "KAFKA_${key^^}=${property#*=}")
  done
  KAFKA_IMAGE=$(image_of kafka) run_container "$1" --publish "127.0.0.1:$(port_of "$1" 0):9092" "${environment[@]}" kafka
}

remove_network() { docker network rm "${project}_default" >/dev/null 2>&1 || true; }
