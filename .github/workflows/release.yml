name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  version:
    needs: ci
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - name: The tag is the workspace's version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - env:
          REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
        run: test -n "${REPOSITORY:?set the variable IMAGE_REPOSITORY}"

  image:
    needs: version
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, architecture: amd64}
          - {runner: ubuntu-24.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      # Each job names the image itself. GitHub drops a job's output that holds a secret, as the user's name is.
      - env:
          REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
        run: echo "IMAGE=$REPOSITORY:${GITHUB_REF_NAME#v}-${{ matrix.architecture }}" >>"$GITHUB_ENV"
      - run: docker build --tag "$IMAGE" . && docker run --rm "$IMAGE" --version
      - env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: docker login "${IMAGE%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD" && docker push "$IMAGE"

  notices:
    needs: version
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable && cargo fetch --locked && RUSTFLAGS=-Ctarget-feature=+crt-static agent/notices.sh hybridctl all >hybridctl-NOTICES.txt
      - uses: actions/upload-artifact@v4
        with:
          name: notices
          path: hybridctl-NOTICES.txt

  hybridctl:
    needs: version
    strategy:
      matrix:
        include:
          # Linked statically, so that it runs on a Linux that is older than the runner's.
          - {runner: ubuntu-24.04, flags: -C target-feature=+crt-static}
          - {runner: ubuntu-24.04-arm, flags: -C target-feature=+crt-static}
          - {runner: macos-latest}
          - {runner: windows-latest, flags: -C target-feature=+crt-static, suffix: .exe}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - shell: bash
        env:
          RUSTFLAGS: ${{ matrix.flags }}
          AWS_LC_SYS_PREBUILT_NASM: "1"
        run: |
          rustup update stable
          target=$(rustc --print host-tuple)
          cargo build --release --locked --package hybridctl --target "$target"
          "target/$target/release/hybridctl" check settings-examples/estate.yaml
          tar -czf "hybridctl-$target.tar.gz" LICENSE -C "target/$target/release" "hybridctl${{ matrix.suffix }}"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: hybridctl-*.tar.gz

  publish:
    needs: [version, image, notices, hybridctl]
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - env:
          REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
        run: echo "IMAGE=$REPOSITORY:${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
      - env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${IMAGE%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          docker buildx imagetools create --tag "$IMAGE" "$IMAGE-amd64" "$IMAGE-arm64"
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum hybridctl-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" hybridctl-* SHA256SUMS --repo "$GITHUB_REPOSITORY" --notes "Image: $IMAGE" --generate-notes
