# The tools for `docker compose run --rm test`, which mounts the checkout at /binwake and a volume at /cache.
FROM rust:1.95.0-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ make pkg-config libssl-dev zlib1g-dev \
        libclang-dev libkrb5-dev libsasl2-dev libsasl2-modules-gssapi-mit \
        maven openjdk-17-jdk-headless openssl procps python3-venv
COPY --from=mambaorg/micromamba:2.9.0 /bin/micromamba /usr/local/bin/micromamba
ENV BINWAKE_CACHE_DIR=/cache/binwake CARGO_HOME=/cache/cargo CARGO_TARGET_DIR=/cache/target
ENV LANG=C.UTF-8
WORKDIR /binwake
ENTRYPOINT ["scripts/test"]
CMD ["--test", "integration"]
