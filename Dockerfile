# docker build --platform linux/amd64 -t REGISTRY/hybrid-agent:VERSION --push .

# Any image with bash, cargo, a C compiler and a static C library: if that is glibc, 2.36 or later.
ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# With an explicit target, only the program is linked statically, and not the compiler's plug-ins.
# Packed relocations save half a MiB of resident memory. A linker that lacks them ignores the flag.
RUN --mount=type=cache,target=/src/target,sharing=locked \
    target="${CARGO_BUILD_TARGET:-$(rustc --print host-tuple)}" \
    && export RUSTFLAGS="${RUSTFLAGS:-} -C target-feature=+crt-static" \
    && cargo rustc --profile small --locked --package hybrid-agent --target "$target" \
        -- -C link-arg=-Wl,-z,pack-relative-relocs \
    && cp "target/$target/small/hybrid-agent" /hybrid-agent \
    && agent/notices.sh hybrid-agent "$target" >/NOTICES
# An older glibc would link, and then crash at start. A cross-built program cannot be tried here.
RUN [ -n "${CARGO_BUILD_TARGET:-}" ] || /hybrid-agent --version

FROM scratch
COPY --from=build /hybrid-agent /usr/bin/hybrid-agent
COPY --from=build /NOTICES /usr/share/doc/hybrid-agent/NOTICES
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/hybrid-agent"]
CMD ["run"]
