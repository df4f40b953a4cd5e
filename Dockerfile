FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
# Debian keeps only the current version of a package, so a pinned one would soon be gone.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl tini tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home executor \
    && install -d -o executor /data
COPY --from=build /source/target/release/selection-executor /usr/local/bin/

USER 10001
ENV XXL_JOB_EXECUTOR_LOGPATH=/data XXL_JOB_EXECUTOR_PORT=9999
VOLUME /data
EXPOSE 9999
HEALTHCHECK --interval=10s --timeout=3s \
    CMD ["sh", "-c", "curl -fsS \"http://127.0.0.1:$XXL_JOB_EXECUTOR_PORT/healthz\""]
# As process 1, a program would ignore the signals that it has no handler for.
ENTRYPOINT ["tini", "--", "selection-executor"]
CMD ["serve"]
