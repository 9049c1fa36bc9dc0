# `docker compose up`, then open http://127.0.0.1:8050. The password is what
# `docker compose exec dashboard cat /data/token` prints. docs/compose.md explains the rest.
name: meterstream

x-settings: &settings
  METERSTREAM_BROKER: kafka:19092
  METERSTREAM_WINDOW: hour
  METERSTREAM_TIMEZONE: UTC

x-meterstream: &meterstream
  build: .
  environment: *settings
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    kafka: { condition: service_healthy }

x-checked: &checked
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 60s

x-worker: &worker
  <<: *meterstream
  command: meterstream worker --state /data/state --metrics-host 0.0.0.0 --metrics-port 9464
  stop_grace_period: 20s
  healthcheck:
    <<: *checked
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: SERVICES://:19092,HOST://:9092,CONTROLLER://localhost:19093
      KAFKA_ADVERTISED_LISTENERS: SERVICES://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: SERVICES:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: SERVICES
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:19093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      # It would leave the partitions without a leader for a moment: see docs/kafka.md.
      KAFKA_CONTROLLED_SHUTDOWN_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      <<: *checked
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]

  producer:
    <<: *meterstream
    command: >-
      meterstream publish --seeded --lifelike --resume --cadence=hour --span=endless
      --late-by=exp:90min --late-meters=5% --repeats=1% --rate=200

  worker-1:
    <<: *worker
    hostname: worker-1
    ports: ["127.0.0.1:9464:9464"]
    volumes: ["worker-1:/data"]

  worker-2:
    <<: *worker
    hostname: worker-2
    ports: ["127.0.0.1:9465:9464"]
    volumes: ["worker-2:/data"]

  dashboard:
    <<: *meterstream
    command: >-
      meterstream dashboard --host 0.0.0.0 --port 8050 --token-file /data/token --cache /data/cache
    volumes: ["dashboard:/data"]
    ports: ["127.0.0.1:8050:8050"]
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8050/healthz')"]

  postgres:
    profiles: [lake]
    image: postgres:17
    restart: unless-stopped
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: meterstream
      # There is no default: without a password, PostgreSQL refuses to start and says why.
      POSTGRES_PASSWORD: ${METERSTREAM_DATABASE_PASSWORD:-}
    healthcheck:
      <<: *checked
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, meterstream]

  lake:
    <<: *meterstream
    profiles: [lake]
    # The producer replays the past, so the load starts from its first day and not from yesterday.
    command:
      - sh
      - -c
      - |
        while true; do
          meterstream lake ingest && meterstream lake build &&
            meterstream load --date 2026-01-01 --catch-up
          sleep 60
        done
    volumes: ["lake:/data"]
    environment:
      <<: *settings
      METERSTREAM_LAKE: /data/lake
      METERSTREAM_DATABASE: postgresql://meterstream@postgres:5432/meterstream
      METERSTREAM_DATABASE_PASSWORD: ${METERSTREAM_DATABASE_PASSWORD:-}
    depends_on:
      kafka: { condition: service_healthy }
      postgres: { condition: service_healthy }

volumes:
  dashboard:
  kafka:
  lake:
  postgres:
  worker-1:
  worker-2:
