# Two images: docker build --target broker . and docker build --target operator .
#
# To use binaries built on the host, replace the `binaries` stage:
#   RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --workspace --target x86_64-unknown-linux-gnu
#   buildah build --pull=false --build-context binaries=target/x86_64-unknown-linux-gnu/release --target broker -t NAME .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# With --target, the flags do not reach build scripts and macros, which cannot be static.
RUN host=$(rustc --print host-tuple) \
 && RUSTFLAGS='-C target-feature=+crt-static' \
    cargo build --release --locked --target "$host" -p taffrail-image -p taffrail-operator \
 && mkdir /out \
 && cp "target/$host/release/taffrail-image" "target/$host/release/taffrail-operator" /out/

FROM scratch AS binaries
COPY --from=build /out/ /

FROM scratch AS operator
COPY --from=binaries /taffrail-operator /usr/local/bin/taffrail-operator
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/taffrail-operator"]

FROM scratch AS broker
COPY --from=binaries /taffrail-image /usr/local/bin/taffrail-broker
# The same file is the `taffrail` command, under that name.
COPY image/links/ /usr/local/bin/
USER 65532:65532
EXPOSE 9091 9092 9404
ENTRYPOINT ["/usr/local/bin/taffrail-broker"]
