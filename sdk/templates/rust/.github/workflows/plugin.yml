# Tests and builds every change. A tag such as `v1.2.0` is also pushed to your registry and signed.
#
# Variables: GAUGELET_URL, where your `gaugelet` binary is; REGISTRY, as in registry.example.com;
# REPOSITORY, as in team/my-plugin; REGISTRY_USER.
# Secrets: REGISTRY_PASSWORD; COSIGN_KEY and COSIGN_PASSWORD, from `cosign generate-key-pair`.
name: plugin
on: [push, pull_request]
permissions:
  contents: read

jobs:
  plugin:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - name: Install Gaugelet
        env:
          GAUGELET_URL: ${{ vars.GAUGELET_URL }}
        run: |
          sudo curl -fsSL "$GAUGELET_URL" -o /usr/local/bin/gaugelet
          sudo chmod +x /usr/local/bin/gaugelet
      - run: rustup update stable
      - name: Test and build
        run: |
          cargo test
          gaugelet plugin build
          gaugelet plugin check my-plugin.wasm
      - uses: sigstore/cosign-installer@v4.0.0
        if: startsWith(github.ref, 'refs/tags/v')
      - name: Push and sign
        if: startsWith(github.ref, 'refs/tags/v')
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          REPOSITORY: ${{ vars.REPOSITORY }}
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
          COSIGN_KEY: ${{ secrets.COSIGN_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
        run: |
          printf %s "$REGISTRY_PASSWORD" | cosign login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin
          pushed=$(gaugelet plugin push my-plugin.wasm "oci://$REGISTRY/$REPOSITORY:${GITHUB_REF_NAME#v}")
          # With no service in it, nothing goes to Sigstore's public log.
          cosign signing-config create --out offline.json
          cosign sign --yes --key env://COSIGN_KEY --signing-config offline.json "${pushed#oci://}"
