FROM rust:1.95-slim-bookworm AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock README.md ./
COPY src src
RUN cargo build --release --locked --bin weir && strip target/release/weir

FROM debian:bookworm-slim
RUN install -d -o 65532 -g 65532 -m 700 /data
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /build/target/release/weir /usr/local/bin/
USER 65532:65532
ENV WEIR_LISTEN=0.0.0.0:8484 WEIR_DATA_DIR=/data
VOLUME /data
EXPOSE 8484
# Any answer will do, since a weir with TLS answers plain HTTP with an error.
HEALTHCHECK CMD ["bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/${WEIR_LISTEN##*:} && printf 'GET /_weir/healthz HTTP/1.0\\r\\n\\r\\n' >&3 && grep -q ^HTTP/ <&3"]
ENTRYPOINT ["weir"]
CMD ["serve"]
