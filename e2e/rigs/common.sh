# shellcheck shell=bash
# What the rigs share. Each is run from anywhere, as root, on Debian 12.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

TARGET=$(realpath -m "${CARGO_TARGET_DIR:-target}")
# Downloads and build caches, which outlive a run.
CACHE=$TARGET/rig
mkdir -p "$CACHE"

lacks() {
    echo "This needs $*." >&2
    exit 1
}

apt_install() {
    local package missing=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    [[ $EUID == 0 && -x /usr/bin/apt-get ]] || lacks "these Debian packages: ${missing[*]}"
    (
        # No daemon may start on the real machine.
        if [[ ! -e /usr/sbin/policy-rc.d ]]; then
            trap 'rm /usr/sbin/policy-rc.d' EXIT
            install -m 755 <(printf '#!/bin/sh\nexit 101\n') /usr/sbin/policy-rc.d
        fi
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
    )
}

# conda_install NAME PACKAGE...
conda_install() {
    local prefix=$CACHE/$1
    shift
    if [[ $(cat "$prefix/.complete" 2>/dev/null) != "$*" ]]; then
        command -v micromamba >/dev/null || lacks "micromamba, to install $*"
        rm -rf "$prefix"
        micromamba create -y -q -p "$prefix" -c conda-forge "$@"
        echo "$*" >"$prefix/.complete"
    fi
}

# pip_install NAME PACKAGE...
pip_install() {
    local prefix=$CACHE/$1
    shift
    if [[ $(cat "$prefix/.complete" 2>/dev/null) != "$*" ]]; then
        apt_install python3-venv
        python3 -m venv --clear "$prefix"
        "$prefix/bin/pip" install -q "$@"
        echo "$*" >"$prefix/.complete"
    fi
}

kubernetes_install() {
    apt_install containerd runc iproute2
    conda_install kubernetes kubernetes-{server,node,client}=1.34.3 etcd aws-iam-authenticator
}

container_install() {
    apt_install buildah containerd runc busybox-static dnsmasq-base docker-registry iproute2
}

linters_install() {
    conda_install linters cargo-deny actionlint opentofu
}

moto_install() {
    pip_install moto 'moto[cloudformation,ec2,ssm]==5.2.7' flask flask-cors
}

vault_install() {
    apt_install iproute2
    conda_install vault vault=2.0.1
}

# No package has govc and vcsim, but Debian's source of their library does. This needs WORK.
govmomi_install() {
    apt_install qemu-utils e2fsprogs iproute2 jq
    if [[ ! -x $CACHE/govmomi/bin/vcsim ]]; then
        apt_install golang-go golang-github-vmware-govmomi-dev golang-github-kr-pretty-dev dpkg-dev
        mkdir -p "$WORK"/{lists/partial,source,go/src/github.com/vmware}
        # shellcheck disable=SC2016
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' 'Origin: Debian' | sed -n 1p)
        echo "deb-src $mirror bookworm main" >"$WORK/sources.list"
        aside=(-qq -o "Dir::Etc::SourceList=$WORK/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$WORK/lists"
            -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o APT::Sandbox::User=root)
        apt-get "${aside[@]}" update
        (cd "$WORK/source" && apt-get "${aside[@]}" source golang-github-vmware-govmomi >/dev/null)
        mv "$WORK"/source/*/ "$WORK/go/src/github.com/vmware/govmomi"
        (cd "$WORK/go/src/github.com/vmware/govmomi" &&
            GO111MODULE=off GOPATH=$WORK/go:/usr/share/gocode GOCACHE=$WORK/go/cache /usr/bin/go build -o "$CACHE/govmomi/bin/" ./govc ./vcsim)
    fi
}

# Under a name of its own, the last release's agent can share today's built dependencies.
build_last_release() {
    local commit=e627a6f tree=$CACHE/last-release
    git cat-file -e $commit || lacks "the git history, back to $commit"
    rm -rf "$tree"
    mkdir "$tree"
    git archive $commit | tar -x -C "$tree"
    cp Cargo.lock "$tree"
    printf '\n[[bin]]\nname = "last-release"\npath = "src/main.rs"\n' >>"$tree/agent/node/Cargo.toml"
    CARGO_TARGET_DIR=$TARGET cargo build --quiet --offline --manifest-path "$tree/Cargo.toml" --bin last-release
}

# Makes WORK, a scratch directory that goes when the script ends.
make_work() {
    ((EUID == 0)) || lacks "root, for namespaces and mounts"
    WORK=$(mktemp -d /var/tmp/rig.XXXXXX)
    trap 'rm -rf --one-file-system "$WORK"' EXIT
}

# Runs a command with loopback as its only network. Its mounts and processes end with it.
isolated() {
    # shellcheck disable=SC2016
    env -i PATH="$CACHE/kubernetes/bin:$CACHE/moto/bin:$PATH" HOME="$WORK" TMPDIR="$WORK" \
        HYBRID_BIN_DIR="${HYBRID_BIN_DIR:-$TARGET/debug}" AWS_EC2_METADATA_DISABLED=true \
        unshare -mnpuif --mount-proc --kill-child \
        bash -ec 'ip link set lo up; mount -t tmpfs run /run; "$@"; exit' isolated "$@"
}
