# shellcheck shell=bash
# Builds images with no registry: the builder is empty, and borrows this machine's compilers.

buildah_here() {
    TMPDIR=$CACHE buildah --root "$WORK/images" --runroot "$WORK/images-run" --storage-driver overlay "$@"
}

# bud TAG ARGUMENT...
bud() {
    buildah_here bud --quiet --pull-never --isolation chroot --tag "localhost/$1" "${@:2}" >/dev/null
}

# build_agent ARCHITECTURE [NAME=VALUE...]: the project's Dockerfile, with these variables in its builder.
build_agent() {
    local architecture=$1 sysroot cargo_home=${CARGO_HOME:-$HOME/.cargo} directory variable mounts=()
    shift
    sysroot=$(rustc --print sysroot)
    mkdir -p "$WORK/builder/root/tmp"
    for directory in bin lib lib64; do
        ln -sfn "usr/$directory" "$WORK/builder/root/$directory"
    done
    {
        echo "FROM scratch"
        echo "COPY root /"
        for variable in "PATH=$sysroot/bin:/usr/bin" "CARGO_HOME=$cargo_home" CARGO_NET_OFFLINE=true "$@"; do
            echo "ENV $variable"
        done
    } >"$WORK/builder/Dockerfile"
    bud builder --arch "$architecture" "$WORK/builder"
    for directory in /usr /etc/alternatives "$sysroot" "$CACHE/rust-src"; do
        [[ ! -d $directory ]] || mounts+=(--volume "$directory:$directory:ro")
    done
    cargo fetch --quiet --locked
    bud hybrid-agent --arch "$architecture" --build-arg BUILDER=localhost/builder \
        "${mounts[@]}" --volume "$cargo_home:$cargo_home" .
}

# save TAG: as $WORK/TAG.tar, with its layers compressed as in a registry.
save() {
    buildah_here push --quiet --disable-compression=false "localhost/$1" "oci-archive:$WORK/$1.tar:localhost/$1:latest"
}

# Copies the agent out of its image, to the directory named.
extract_agent() {
    local container
    container=$(buildah_here from --pull-never localhost/hybrid-agent)
    install -D -t "$1" "$(buildah_here mount "$container")/usr/bin/hybrid-agent"
    buildah_here rm "$container" >/dev/null
}
