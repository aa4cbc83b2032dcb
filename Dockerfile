FROM rust:1.95.0-slim-bookworm AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ make pkg-config libssl-dev zlib1g-dev \
        libclang-dev libkrb5-dev libsasl2-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /binwake
COPY . .
RUN cargo build --release --locked --features kerberos --bin binwake

FROM debian:bookworm-slim
# curl is for health checks against --listen.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl libssl3 tini zlib1g \
        libsasl2-modules-gssapi-mit \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 binwake \
    && useradd --uid 10001 --gid 10001 --no-create-home --shell /usr/sbin/nologin binwake
COPY --from=build /binwake/target/release/binwake /usr/local/bin/binwake
# Large transactions and repairs keep their files here, so it must be writable also on a read-only root.
ENV TMPDIR=/var/tmp
VOLUME /var/tmp
USER 10001:10001
# The kernel spares process 1 every signal that it does not handle, so Ctrl-C would not end `verify` or `check`.
ENTRYPOINT ["tini", "--", "binwake"]
CMD ["--help"]
