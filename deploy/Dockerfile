# From the repository's root: docker build -f deploy/Dockerfile -t actonce .

FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin actonce \
    && strip -o /actonce target/release/actonce

# Not distroless, because `worker exec` needs /bin/sh.
FROM debian:bookworm-slim
# Schedules need the time zones, and TLS the authorities. tini reaps what a worker's programs leave behind.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates tini tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 actonce \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /var/lib/actonce actonce \
    && install -d -o 10001 -g 10001 -m 0700 /var/lib/actonce
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/actonce/
COPY --from=build /actonce /usr/local/bin/actonce

# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/actonce
ENV ACTONCE_LISTEN=0.0.0.0:7411
EXPOSE 7411
ENTRYPOINT ["tini", "--", "actonce"]
CMD ["serve"]
