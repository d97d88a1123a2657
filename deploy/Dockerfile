# From the repository's root: docker build --file deploy/Dockerfile [--target libvirt] --tag vmjobs .

# The same Debian release as the images below, so that the programs find their glibc.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked --workspace --bin vmjobs --bin vmjobs-worker --bin vmjobs-sim \
    && install -D --target-directory /out target/release/vmjobs target/release/vmjobs-worker target/release/vmjobs-sim

# Stands in for a hypervisor.
FROM gcr.io/distroless/cc-debian12:nonroot AS simulator
COPY --from=build /out/vmjobs-sim /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/vmjobs-sim"]

# The worker with virsh and ssh, for libvirt targets.
FROM debian:bookworm-slim AS libvirt
# ssh refuses to run as a user that /etc/passwd does not know.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libvirt-clients openssh-client tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 nonroot \
    && useradd --uid 65532 --gid 65532 --create-home nonroot
COPY --from=build /out/vmjobs /out/vmjobs-worker /usr/local/bin/
COPY LICENSE /usr/share/doc/vmjobs/
ENV VMJOBS_CONFIG=/etc/vmjobs/worker.toml VMJOBS_LISTEN=0.0.0.0:9464 XDG_CACHE_HOME=/tmp
USER 65532:65532
EXPOSE 9464
ENTRYPOINT ["/usr/local/bin/vmjobs-worker"]
CMD ["run"]

# The default. Its base has glibc, CA certificates and time zones, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot AS worker
COPY --from=build /out/vmjobs /out/vmjobs-worker /usr/local/bin/
COPY LICENSE /usr/share/doc/vmjobs/
ENV VMJOBS_CONFIG=/etc/vmjobs/worker.toml VMJOBS_LISTEN=0.0.0.0:9464
USER 65532:65532
EXPOSE 9464
ENTRYPOINT ["/usr/local/bin/vmjobs-worker"]
CMD ["run"]
