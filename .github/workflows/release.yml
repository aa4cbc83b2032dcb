# Pushing the tag vX.Y.Z publishes the binaries, the Helm chart, and an image for amd64 and arm64.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  names:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@v5
      - id: names
        run: |
          version=${GITHUB_REF_NAME#v}
          if ! grep -qxF "version = \"$version\"" Cargo.toml; then
            echo "::error::Cargo.toml does not have the version $version. Set it, and tag that commit"
            exit 1
          fi
          printf '%s\n' "version=$version" "image=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"

  # Without Kerberos, so that they start on machines that lack its libraries.
  binaries:
    needs: names
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # Its C library is older than the runner's, so the binary runs on more systems.
    container: rust:1.95.0-bookworm
    env:
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v5
      - run: |
          cargo build --release --locked --bin binwake
          target/release/binwake --version
          name=binwake-$VERSION-$(uname -m)-linux
          mkdir "$name"
          cp target/release/binwake LICENSE-* CHANGELOG.md deploy/{alerts.yml,binwake.service,grafana.json} "$name"
          tar --create --gzip --file "$name.tar.gz" "$name"
      - uses: actions/upload-artifact@v5
        with:
          name: binary-${{ matrix.runner }}
          path: binwake-*.tar.gz
          if-no-files-found: error

  # Each on its own processor, because an emulated build takes hours.
  images:
    needs: names
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, architecture: amd64}
          - {runner: ubuntu-24.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      TAG: ${{ needs.names.outputs.image }}:${{ needs.names.outputs.version }}-${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v5
      - name: See the image stream the shop
        run: |
          trap 'docker compose logs --tail 50' ERR
          docker compose up --build --wait binwake
          docker compose exec -T mysql mysql shop -e "INSERT INTO customers VALUES (1, 'Corner Shop', 'Lyon')"
          docker compose exec -T kafka /opt/kafka/bin/kafka-console-consumer.sh --bootstrap-server kafka:19092 \
            --topic demo.shop.customers --from-beginning --isolation-level read_committed \
            --max-messages 1 --timeout-ms 60000 | grep -F Lyon
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: |
          docker build --tag "$TAG" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker push "$TAG"

  publish:
    needs: [names, binaries, images]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: docker buildx imagetools create --tag "$IMAGE:$VERSION" --tag "$IMAGE:latest" "$IMAGE:$VERSION"-{amd64,arm64}
      - name: Package the chart for that image
        run: |
          sed -i "s|^  repository: .*|  repository: $IMAGE|" deploy/helm/values.yaml
          helm package deploy/helm --version "$VERSION" --app-version "$VERSION" --destination dist
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cd dist
          sha256sum binwake-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag binwake-* SHA256SUMS \
            --notes "The image is \`$IMAGE:$VERSION\`. Read the [changelog]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md) before you upgrade."
