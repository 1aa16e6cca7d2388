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
ENTRYPOINT ["weir"]
CMD ["serve"]
