# shellcheck shell=bash
# How `run` and `full` take their steps.

step() {
    echo "== $* (at $SECONDS s)"
    "$@"
}

# Each job has a process group of its own, so that a failure here ends its compilers too.
in_background() {
    set -m
    "$@" &
    set +m
}
end_jobs() {
    local job
    for job in $(jobs -p); do
        kill -- "-$job" 2>/dev/null || true
    done
}
trap end_jobs EXIT
