# Onward on PostgreSQL. See docs/deployment.md.
services:
  onward:
    build: .
    environment:
      ONWARD_DATABASE: postgresql://onward@postgres/onward
      # Kept out of the URL, where it would need escaping.
      PGPASSWORD: &password ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD, for example in .env}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - onward:/data
    depends_on:
      postgres:
        condition: service_healthy
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: onward
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that runs during first set-up listens on a socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=onward]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  onward:
  postgres:
