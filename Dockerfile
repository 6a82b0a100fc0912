# docker buildx build --platform linux/amd64,linux/arm64 -t REGISTRY/hybrid-agent:VERSION --push .

# Any image with cargo, a C compiler and a static C library.
ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# With an explicit target, only the program is linked statically, and not the compiler's plug-ins.
RUN --mount=type=cache,target=/src/target,sharing=locked \
    target="${CARGO_BUILD_TARGET:-$(rustc --print host-tuple)}" \
    && RUSTFLAGS="${RUSTFLAGS:-} -C target-feature=+crt-static" \
        cargo build --release --locked --package hybrid-agent --target "$target" \
    && cp "target/$target/release/hybrid-agent" /hybrid-agent

FROM scratch
COPY --from=build /hybrid-agent /usr/bin/hybrid-agent
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/hybrid-agent"]
CMD ["run"]
