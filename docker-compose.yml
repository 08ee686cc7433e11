# One broker, and a Prometheus that watches it: docker compose up
#
#   Programs on this machine       127.0.0.1:9092
#   Other services in this file    klamm:19092
#   Prometheus                     http://127.0.0.1:9090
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
      - klamm-data:/var/lib/klamm
    healthcheck:
      test: ["CMD", "klamm", "broker-api-versions", "--bootstrap-server", "127.0.0.1:9092"]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - "127.0.0.1:9090:9090"
    volumes:
      - ./config/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - prometheus-data:/prometheus
    depends_on:
      - klamm
    restart: unless-stopped

volumes:
  klamm-data:
  prometheus-data:
