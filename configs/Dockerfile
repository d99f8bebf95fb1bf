# From the top of the checkout: docker build -f configs/Dockerfile -t chunkrelay:0.1.0 .
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home chunkrelay
COPY --from=build /installed/bin/chunkrelay /usr/local/bin/
USER 10001
WORKDIR /home/chunkrelay
ENTRYPOINT ["chunkrelay"]
