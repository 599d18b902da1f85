# The API, a worker, PostgreSQL and an example optimizer. First copy .env.example to .env.
name: gp-distill

x-image: &image
  build: .
  init: true

# The API and the worker get all of .env. The settings that tie the containers together are named
# again below, so that each side of a connection follows the same value.
x-service: &service
  <<: *image
  restart: unless-stopped
  env_file:
    - { path: .env, required: false }
  environment:
    DISTILL_DATABASE: ${DISTILL_DATABASE:-postgresql://distill@postgres:5432/distill}
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?copy .env.example to .env and fill it in}
    DISTILL_TOKEN: &token ${DISTILL_TOKEN:?copy .env.example to .env and fill it in}
    DISTILL_PREDICT_TOKEN: ${DISTILL_PREDICT_TOKEN:-}
    DISTILL_PORT: ${DISTILL_PORT:-8000}
    DISTILL_ALLOWED_HOSTS: api,${DISTILL_ALLOWED_HOSTS:-}
    DISTILL_WORKERS: ${DISTILL_WORKERS:-0}
  depends_on:
    postgres: { condition: service_healthy }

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
    <<: *service
    command: [gp-distill, serve, --host, 0.0.0.0] # At any other address no container reaches it.
    ports:
      - 127.0.0.1:${API_PORT:-8000}:${DISTILL_PORT:-8000}

  worker:
    <<: *service
    command: [gp-distill, worker]
    healthcheck:
      disable: true # The image's check is the API's. GET /ready counts the workers.

  optimizer:
    <<: *image
    command: [python, examples/optimizer_loop.py]
    environment:
      DISTILL_URL: http://api:${DISTILL_PORT:-8000}
      DISTILL_TOKEN: *token
    healthcheck:
      disable: true
    depends_on:
      api: { condition: service_healthy }
      worker: { condition: service_started }

volumes:
  database:
