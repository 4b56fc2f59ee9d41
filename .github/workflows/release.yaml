name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      VERSION: ${{ github.ref_name }}
    steps:
    - uses: actions/checkout@v4.2.2
    - uses: actions/setup-go@v5.5.0
      with:
        go-version-file: go.mod
        cache: false # A release is built from its source alone.
    - name: Push the image and the chart
      run: |
        docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        make release push IMAGE="ghcr.io/${GITHUB_REPOSITORY,,}"
    - name: Publish the files
      run: |
        flags=(--verify-tag --generate-notes)
        [[ $VERSION != *-* ]] || flags+=(--prerelease)
        gh release create "$VERSION" "${flags[@]}" dist/runtime-extension-latchkey/"$VERSION"/*
