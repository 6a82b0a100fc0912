name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: rust:1.95-bookworm
      # The rigs make namespaces, and overlay mounts that need a real filesystem under them.
      options: --privileged --volume /var/tmp
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      # The checkout belongs to another user than the container's, and some tests run git.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
