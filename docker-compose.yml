# The API, a worker, PostgreSQL and an example optimizer. First copy .env.example to .env.
name: gp-distill

x-image: &image
  build: .
  init: true

x-database: &database
  DISTILL_DATABASE: postgresql://distill@postgres:5432/distill
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?copy .env.example to .env and fill it in}

x-token: &token ${DISTILL_TOKEN:?copy .env.example to .env and fill it in}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: distill
      POSTGRES_DB: distill
      POSTGRES_PASSWORD: *password
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the server that only initialises the database does not listen on.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=distill]
      interval: 2s
      retries: 30

  api:
    <<: *image
    command: [gp-distill, serve, --host, 0.0.0.0, --workers, "0"]
    restart: unless-stopped
    environment:
      <<: *database
      DISTILL_TOKEN: *token
      DISTILL_PREDICT_TOKEN: ${DISTILL_PREDICT_TOKEN:-}
      DISTILL_ALLOWED_HOSTS: api
    ports:
      - 127.0.0.1:${API_PORT:-8000}:8000
    depends_on:
      postgres: { condition: service_healthy }

  worker:
    <<: *image
    command: [gp-distill, worker]
    restart: unless-stopped
    environment: *database
    healthcheck:
      disable: true # The image's check is the API's. GET /ready counts the workers.
    depends_on:
      postgres: { condition: service_healthy }

  optimizer:
    <<: *image
    command: [python, examples/optimizer_loop.py]
    environment:
      DISTILL_URL: http://api:8000
      DISTILL_TOKEN: *token
    healthcheck:
      disable: true
    depends_on:
      api: { condition: service_healthy }
      worker: { condition: service_started }

volumes:
  database:
