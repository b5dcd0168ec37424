# One gateway, with Prometheus and Grafana. README.md has the first steps.
name: pith

services:
  pith:
    build:
      context: ..
      dockerfile: deploy/container/Dockerfile
    image: pith:0.1.0
    pull_policy: build
    restart: unless-stopped
    # The gateway takes up to 10 s to store what it has accepted.
    stop_grace_period: 30s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      # Logins stay on this machine, since port 9883 is published only on its loopback.
      PITH_HTTP_BEHIND_PROXY: "true"
    ports:
      - "${PUBLISH_ON:-127.0.0.1}:1883:1883"
      - "${PUBLISH_ON:-127.0.0.1}:7883:7883"
      - "${PUBLISH_ON:-127.0.0.1}:7883:7883/udp"
      - "127.0.0.1:9883:9883"
    volumes:
      - pith:/var/lib/pith
      - ./container/pith.toml:/etc/pith/pith.toml:ro
      - ${SCHEMAS:-../schemas/sets}:/etc/pith/schemas:ro

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - prometheus:/prometheus
      - ./prometheus:/etc/prometheus:ro

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    depends_on: [prometheus]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a password for Grafana's admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/pith.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/pith.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/pith.yml:ro
      - ./grafana/pith.json:/etc/grafana/dashboards/pith.json:ro

volumes:
  pith:
  prometheus:
  grafana:
