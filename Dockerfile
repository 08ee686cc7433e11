FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY .fuzz .fuzz
RUN cargo build --release --locked --package klamm-cli && strip target/release/klamm

FROM debian:bookworm-slim
# Health checks that were written for Kafka's images often use nc.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates netcat-openbsd \
    && rm -r /var/lib/apt/lists \
    && useradd --uid 1000 --user-group klamm
COPY config/image /tmp/src/config/image
COPY scripts/image-files /tmp/src/scripts/
RUN /tmp/src/scripts/image-files / && rm -r /tmp/src
COPY --from=build /src/target/release/klamm /usr/local/bin/klamm
# A number, because Kubernetes cannot tell from a name that the user is not root.
USER 1000:1000
WORKDIR /home/klamm
VOLUME /var/lib/kafka/data
EXPOSE 9092 9644
# There is no ENTRYPOINT, since init containers and Testcontainers replace the whole command.
CMD ["/etc/kafka/docker/run"]
