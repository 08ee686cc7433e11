FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY .fuzz .fuzz
RUN cargo build --release --locked --package klamm-cli

FROM debian:bookworm-slim
RUN useradd --uid 1000 --user-group klamm \
    && install --directory --owner klamm --group klamm /var/lib/klamm
COPY --from=build /src/target/release/klamm /usr/local/bin/klamm
COPY config/container.properties /etc/klamm/server.properties
# A number, because Kubernetes cannot tell from a name that the user is not root.
USER 1000:1000
VOLUME /var/lib/klamm
EXPOSE 9092 9644
ENTRYPOINT ["klamm"]
CMD ["serve", "/etc/klamm/server.properties"]
