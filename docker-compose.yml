# MySQL, Kafka and binwake capturing a small shop, for trying things out:
#   docker compose up --wait binwake
#   docker compose exec mysql mysql shop -e "INSERT INTO customers VALUES (1, 'Corner Shop', 'Lyon')"
#   docker compose exec kafka /opt/kafka/bin/kafka-console-consumer.sh \
#     --bootstrap-server kafka:19092 --topic demo.shop.customers --from-beginning
#   docker compose down --volumes
# MySQL's root has no password, so every port is published on loopback only.
# scripts/stack starts its servers from the first two services, with other images and ports.

services:
  mysql:
    image: ${MYSQL_IMAGE:-mysql:8.4.2}
    environment:
      MYSQL_ALLOW_EMPTY_PASSWORD: "yes"
      MYSQL_INITDB_SKIP_TZINFO: "yes"
    volumes:
      - ./scripts/servers/mysql.cnf:/etc/mysql/conf.d/binwake.cnf:ro,z
    ports:
      - 127.0.0.1:3306:3306
    # Some engines allow a billion open files, and MySQL 5.7 takes memory for each of them.
    ulimits:
      nofile: 65536
    healthcheck:
      # Over TCP, because the server that initialises the data listens on a socket only.
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --silent]
      interval: 2s
      retries: 90

  kafka:
    image: ${KAFKA_IMAGE:-apache/kafka:4.3.2}
    env_file: scripts/servers/kafka.env
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LISTENERS: CLIENT://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: CLIENT://127.0.0.1:9092,INTERNAL://kafka:19092
      # The image's volume. Otherwise a recreated container would lose the topics, while MySQL kept its tables.
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports:
      - 127.0.0.1:9092:9092
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "19092"]
      interval: 2s
      retries: 90

  # Creates binwake's account and the shop, then ends. users.sql turns its session's binlog off.
  shop:
    image: mysql:8.4.2
    entrypoint: [sh, -c, "mysql --host=mysql --user=root </sql/users.sql && mysql --host=mysql --user=root </sql/schema.sql"]
    volumes:
      - ./scripts/servers/users.sql:/sql/users.sql:ro,z
      - ./scripts/shop/schema.sql:/sql/schema.sql:ro,z
    depends_on:
      mysql:
        condition: service_healthy

  binwake:
    build: .
    command: [run, /etc/binwake/shop.toml, --listen, "0.0.0.0:9090"]
    environment:
      MYSQL_HOST: mysql
      MYSQL_PORT: "3306"
      MYSQL_PASSWORD: cdc-test-password
      KAFKA_BROKERS: kafka:19092
    # The image brings a volume for /var/tmp, where large transactions and repairs keep their files.
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 30s
    volumes:
      - ./scripts/shop/pipeline.toml:/etc/binwake/shop.toml:ro,z
    ports:
      - 127.0.0.1:9090:9090
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9090/readyz"]
      interval: 2s
      retries: 90
    depends_on:
      kafka:
        condition: service_healthy
      shop:
        condition: service_completed_successfully

  # The integration tests: `docker compose run --rm test`, or with other arguments for scripts/test.
  # They kill servers and change their files, so they start their own inside this container.
  test:
    profiles: [test]
    build: tests
    # conda-forge has MySQL 5.7 for no other processor.
    platform: linux/amd64
    init: true
    shm_size: 512m
    ulimits:
      nofile: 65536
    volumes:
      - .:/binwake:ro,z
      - test-cache:/cache

volumes:
  test-cache:
