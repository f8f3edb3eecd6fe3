# The demo shop on three engines, behind one server. See docs/docker.md.
# The databases publish no port, so their demo passwords work only inside this network.
name: dbmcp-demo

x-dbmcp: &dbmcp
  build:
    context: ..
    dockerfile: docker/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: demo-owner
    volumes:
      - ./postgres-reader.sql:/docker-entrypoint-initdb.d/reader.sql:ro
    healthcheck:
      # Check over TCP, which is disabled until the init scripts of the first start have run.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      retries: 60

  mysql:
    image: mysql:9
    environment:
      MYSQL_DATABASE: shop
      MYSQL_ROOT_PASSWORD: demo-owner
    volumes:
      - ./mysql-reader.sql:/docker-entrypoint-initdb.d/reader.sql:ro
    healthcheck:
      test: [CMD, mysqladmin, ping, --host=127.0.0.1]
      interval: 2s
      retries: 60

  seed:
    <<: *dbmcp
    entrypoint: [python, /seed.py]
    command:
      - /data/shop.db
      - postgresql://postgres:demo-owner@postgres/shop
      - mysql://root:demo-owner@mysql/shop
    volumes:
      - ./seed.py:/seed.py:ro
      - data:/data
    healthcheck:
      disable: true
    depends_on:
      postgres: { condition: service_healthy }
      mysql: { condition: service_healthy }

  dbmcp:
    <<: *dbmcp
    command: [serve, --config, /etc/dbmcp.toml]
    environment:
      DBMCP_TOKEN: ${DBMCP_TOKEN:?Set DBMCP_TOKEN to a long random string}
    volumes:
      - ./dbmcp.toml:/etc/dbmcp.toml:ro
      - data:/data
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 35s # longer than a call's timeout
    depends_on:
      seed: { condition: service_completed_successfully }

volumes:
  data:
