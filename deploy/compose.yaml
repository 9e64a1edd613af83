# INBOX=$PWD/inbox TASK=store TIME=day TARGET=sales docker compose -f deploy/compose.yaml up --build
# Whoever reaches a Dask or Prefect port can run code here, so ports are published on loopback only.
name: lifelong

x-service: &service
  image: lifelong-dask
  pull_policy: never
  init: true
  restart: unless-stopped
  volumes:
    - data:/data
    - ${INBOX:?Set INBOX to the folder that new files arrive in}:/data/inbox:ro

services:
  prefect:
    <<: *service
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_UI_API_URL: http://127.0.0.1:4200/api
      # Leases must outlive a restart, and the UI cannot be written into the install.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_UI_STATIC_DIRECTORY: /home/lifelong/.prefect/ui
    volumes:
      - prefect:/home/lifelong/.prefect
    ports:
      - 127.0.0.1:4200:4200
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 36

  scheduler:
    <<: *service
    command: dask scheduler --port 8786 --no-dashboard
    ports:
      - 127.0.0.1:8786:8786

  worker:
    <<: *service
    command: dask worker tcp://scheduler:8786 --nthreads 1 --memory-limit 2GB --no-dashboard
    depends_on: [scheduler]
    deploy:
      replicas: 2

  update:
    <<: *service
    command:
      - lifelong
      - schedule
      - --every=${EVERY:-300}
      - update
      - /data/inbox
      - --store=/data/store
      - --prior=/data/prior.json
      - --task=${TASK:-task}
      - --time=${TIME:-time}
      - --target=${TARGET:-y}
      - --keep-tasks
      - --scheduler=tcp://scheduler:8786
    environment:
      PREFECT_API_URL: http://prefect:4200/api
    depends_on:
      prefect:
        condition: service_healthy
      worker:
        condition: service_started

volumes:
  data:
  prefect:
