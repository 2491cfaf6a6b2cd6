FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked -p runnel -p runnel-operator -p runnel-connect \
    && install -D -t /image/usr/local/bin target/release/runnel target/release/runnel-operator target/release/runnel-connect \
    && install -D -m 644 -t /image/etc/ssl/certs /etc/ssl/certs/ca-certificates.crt \
    && install -d -m 775 /root-folder/data

# The binaries need only these libraries, and no shell.
RUN ldd /image/usr/local/bin/* | grep -o '/[^ ]* (' | tr -d ' (' | sort -u | xargs cp -L --parents -t /image

FROM scratch
COPY --from=build /image /
# Any user can write here that is in group 0, as those of OpenShift and of `docker run --user` are.
COPY --from=build --chown=65532:0 /root-folder /
ENV PATH=/usr/local/bin
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
# Piped Parquet waits in a temporary file, and this is the one folder that can be written.
ENV TMPDIR=/data
USER 65532:65532
EXPOSE 7420 7421
ENTRYPOINT ["runnel"]
