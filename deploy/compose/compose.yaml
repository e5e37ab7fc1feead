# Kafka, simulated sensors and the service, with its dashboard at http://localhost:8080.
#   export STREAMREG_HTTP__TOKEN=$(openssl rand -hex 16)
#   docker compose -f deploy/compose/compose.yaml up --build
name: streamreg

x-streamreg: &streamreg
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      # With the defaults of three, one broker can serve no group and no transaction.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      # It also makes the input topic, which the service needs at its start.
      test: >-
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092
        --create --if-not-exists --topic sensors --partitions 4
      interval: 5m
      timeout: 30s
      start_period: 2m
      start_interval: 3s

  sensors:
    <<: *streamreg
    command: [demo, --feed, "kafka:9092"]
    depends_on:
      kafka: {condition: service_healthy}

  streamreg:
    <<: *streamreg
    environment:
      STREAMREG_HTTP__TOKEN: ${STREAMREG_HTTP__TOKEN:?choose a token for the dashboard}
    volumes: ["./config.yaml:/etc/streamreg/config.yaml:ro"]
    ports: ["127.0.0.1:8080:8080"]
    stop_grace_period: 15s
    depends_on:
      kafka: {condition: service_healthy}

volumes:
  kafka:
