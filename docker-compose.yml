# One broker, and a Prometheus that watches it: docker compose up
#
#   Programs on this machine       127.0.0.1:9092
#   Other services in this file    klamm:19092
#   Prometheus                     http://127.0.0.1:9090
#
# With a cluster of three beside it: docker compose --profile cluster up
#
#   Programs on this machine       127.0.0.1:9192,127.0.0.1:9292,127.0.0.1:9392
#   Other services in this file    klamm-1:19092,klamm-2:19092,klamm-3:19092
x-node: &node
  profiles: [cluster]
  build: .
  healthcheck:
    test: ["CMD", "klamm", "broker-api-versions", "--bootstrap-server", "127.0.0.1:19092"]
    interval: 5s
    start_period: 60s
  # A node hands its partitions over before it stops.
  stop_grace_period: 60s
  restart: unless-stopped

x-cluster-settings: &cluster-settings
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@klamm-1:9093,2@klamm-2:9093,3@klamm-3:9093
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_INTER_BROKER_LISTENER_NAME: DOCKER
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,DOCKER:PLAINTEXT,CONTROLLER:PLAINTEXT
  KAFKA_DEFAULT_REPLICATION_FACTOR: "3"
  KAFKA_MIN_INSYNC_REPLICAS: "2"

services:
  klamm:
    build: .
    environment:
      # A client reconnects to the address that it is told, so each network needs its own listener.
      KAFKA_LISTENERS: HOST://0.0.0.0:9092,DOCKER://0.0.0.0:19092
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,DOCKER://klamm:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,DOCKER:PLAINTEXT
    # There is no login, so the ports are published to this machine alone.
    ports:
      - "127.0.0.1:9092:9092"
      - "127.0.0.1:9644:9644"
    volumes:
      - klamm-data:/var/lib/kafka/data
    healthcheck:
      test: ["CMD", "klamm", "broker-api-versions", "--bootstrap-server", "127.0.0.1:9092"]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  klamm-1:
    <<: *node
    environment:
      <<: *cluster-settings
      KAFKA_NODE_ID: "1"
      KAFKA_LISTENERS: HOST://0.0.0.0:9192,DOCKER://0.0.0.0:19092,CONTROLLER://0.0.0.0:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9192,DOCKER://klamm-1:19092,CONTROLLER://klamm-1:9093
    ports:
      - "127.0.0.1:9192:9192"
    volumes:
      - klamm-1-data:/var/lib/kafka/data

  klamm-2:
    <<: *node
    environment:
      <<: *cluster-settings
      KAFKA_NODE_ID: "2"
      KAFKA_LISTENERS: HOST://0.0.0.0:9292,DOCKER://0.0.0.0:19092,CONTROLLER://0.0.0.0:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9292,DOCKER://klamm-2:19092,CONTROLLER://klamm-2:9093
    ports:
      - "127.0.0.1:9292:9292"
    volumes:
      - klamm-2-data:/var/lib/kafka/data

  klamm-3:
    <<: *node
    environment:
      <<: *cluster-settings
      KAFKA_NODE_ID: "3"
      KAFKA_LISTENERS: HOST://0.0.0.0:9392,DOCKER://0.0.0.0:19092,CONTROLLER://0.0.0.0:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9392,DOCKER://klamm-3:19092,CONTROLLER://klamm-3:9093
    ports:
      - "127.0.0.1:9392:9392"
    volumes:
      - klamm-3-data:/var/lib/kafka/data

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - "127.0.0.1:9090:9090"
    volumes:
      - ./config/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./config/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus-data:/prometheus
    depends_on:
      - klamm
    restart: unless-stopped

volumes:
  klamm-data:
  klamm-1-data:
  klamm-2-data:
  klamm-3-data:
  prometheus-data:
