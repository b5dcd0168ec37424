# From the root of the checkout: docker build -f deploy/container/Dockerfile -t pith:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked && strip target/dist/pith

FROM debian:bookworm-slim
# curl is for the health check, and the authorities for bridges and callbacks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 1883 pith \
    && useradd --uid 1883 --gid 1883 --home-dir /var/lib/pith --shell /usr/sbin/nologin pith \
    && install -d -m 700 -o pith -g pith /var/lib/pith \
    && install -d /etc/pith/schemas
COPY --from=build /source/target/dist/pith /usr/local/bin/pith
COPY deploy/container/pith.toml /etc/pith/pith.toml
ENV PITH_CONFIG=/etc/pith/pith.toml
USER 1883:1883
VOLUME /var/lib/pith
EXPOSE 1883 7883 7883/udp 9883
# With `tls` under [http], the certificate need not name this address.
HEALTHCHECK --start-period=60s \
    CMD curl -fs http://127.0.0.1:9883/healthz || curl -fsSk https://127.0.0.1:9883/healthz
ENTRYPOINT ["pith"]
CMD ["serve"]
