# nginx, two web processes, two workers, PostgreSQL and Redis on one machine. See docs/scaling.md.
# Put POSTGRES_PASSWORD (letters and digits) and a provider's key in deploy/.env, and then:
#
#   docker compose -f deploy/compose.yaml up --build
#
# The web log has the link that creates the first admin.
name: glassdesk

x-glassdesk: &glassdesk
  build: ..
  restart: unless-stopped
  stop_grace_period: 35s # Running replies get 25 s to finish.
  env_file: .env
  environment:
    GLASSDESK_DATABASE_URL: postgresql://glassdesk:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/glassdesk
    GLASSDESK_REDIS_URL: redis://redis:6379/0
    GLASSDESK_URL: ${GLASSDESK_URL:-http://localhost:8000}
    GLASSDESK_TRUSTED_PROXIES: 172.29.0.0/24
  volumes:
    - data:/data # The secret key and your agents, which every process must share.
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_started }
  deploy:
    replicas: 2

services:
  nginx:
    image: nginx:1.28
    restart: unless-stopped
    ports:
      - 127.0.0.1:8000:8080 # Plain HTTP. Add TLS, as in nginx.conf, before you open it to others.
    volumes:
      - ./compose-nginx.conf:/etc/nginx/nginx.conf:ro
    depends_on: [web]

  web: *glassdesk

  worker:
    <<: *glassdesk
    command: [worker]
    healthcheck:
      disable: true # The image's check asks a web server.

  postgres:
    image: postgres:17
    restart: unless-stopped
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: glassdesk
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, glassdesk]
      interval: 2s
      retries: 30

  redis:
    image: redis:7.4
    restart: unless-stopped
    command: [redis-server, --save, ""] # Nothing in it needs to last.

networks:
  default:
    ipam:
      config:
        - subnet: 172.29.0.0/24

volumes:
  data:
  postgres:
