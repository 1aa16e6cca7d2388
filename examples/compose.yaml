# Two replicas on one PostgreSQL, at ports 8484 and 8485. Any load balancer will do: no routing need be sticky.
# Set the four variables that are named below, then run: docker compose -f examples/compose.yaml up --build
services:
  weir:
    build: ..
    command: [serve, --config, /etc/weir.toml]
    deploy:
      replicas: 2
    ports: ["127.0.0.1:8484-8485:8484"]
    volumes: ["../config/gateway.toml:/etc/weir.toml:ro"]
    environment:
      WEIR_STORE: postgres://weir:${POSTGRES_PASSWORD:?}@postgres/weir
      WEIR_ADMIN_TOKEN: ${WEIR_ADMIN_TOKEN:?}
      OPENAI_API_KEY: ${OPENAI_API_KEY:?}
      APP_KEY: ${APP_KEY:?}
    stop_grace_period: 30s
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: weir
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["store:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, weir]
      interval: 2s

volumes:
  store:
