# A trial set-up: MySQL, the stock XXL-Job admin 2.2.0, and the executor with its two jobs.
# It needs DB_PASSWORD and XXL_JOB_ACCESSTOKEN (letters and digits); see docs/adoption.md.
name: selection-executor

x-executor: &executor
  build: .
  environment:
    DATABASE_URL: mysql://root:${DB_PASSWORD:?choose a database password}@mysql/selection
    XXL_JOB_ADMIN_ADDRESSES: http://admin:8080/xxl-job-admin
    XXL_JOB_ACCESSTOKEN: ${XXL_JOB_ACCESSTOKEN:?choose an access token}
    XXL_JOB_EXECUTOR_ADDRESS: http://executor:9999/
    TZ: Asia/Shanghai

services:
  # Writes what MySQL runs at its first start. The admin's tables are GPL, so they are fetched
  # from upstream instead of being shipped here.
  seed:
    <<: *executor
    user: root
    volumes: [seed:/seed]
    entrypoint: [sh, -ec]
    command:
      - |
        [ ! -f /seed/admin.sql ] || exit 0
        curl -fsSL -o /seed/partial \
          https://raw.githubusercontent.com/xuxueli/xxl-job/v2.2.0/doc/db/tables_xxl_job.sql
        selection-executor job-sql --admin-version 2.2.0 >>/seed/partial
        mv /seed/partial /seed/admin.sql

  mysql:
    image: mysql:8.4
    command: [--default-time-zone=+08:00]
    environment:
      MYSQL_ROOT_PASSWORD: ${DB_PASSWORD}
      MYSQL_DATABASE: selection
    volumes: [mysql:/var/lib/mysql, seed:/docker-entrypoint-initdb.d:ro]
    healthcheck:
      # Over TCP, which opens only once the first start's scripts have run.
      test: [CMD, mysqladmin, ping, --host=127.0.0.1]
      interval: 2s
      retries: 90
    depends_on:
      seed: {condition: service_completed_successfully}

  admin:
    image: xuxueli/xxl-job-admin:2.2.0
    environment:
      SPRING_DATASOURCE_URL: jdbc:mysql://mysql/xxl_job?characterEncoding=UTF-8&serverTimezone=Asia/Shanghai&useSSL=false&allowPublicKeyRetrieval=true
      SPRING_DATASOURCE_PASSWORD: ${DB_PASSWORD}
      # Its default names a public mail server.
      SPRING_MAIL_HOST: 127.0.0.1
      XXL_JOB_ACCESSTOKEN: ${XXL_JOB_ACCESSTOKEN}
    # Its login is the well-known default, so it is open to this machine only.
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      mysql: {condition: service_healthy}

  migrate:
    <<: *executor
    command: [migrate]
    depends_on:
      mysql: {condition: service_healthy}

  executor:
    <<: *executor
    volumes: [executor:/data]
    stop_grace_period: 25s
    restart: unless-stopped
    depends_on:
      migrate: {condition: service_completed_successfully}

volumes:
  seed:
  mysql:
  executor:
