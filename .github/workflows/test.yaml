name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
    - uses: actions/checkout@v4.2.2
      with:
        fetch-depth: 0 # for the upgrade from the first release
    - uses: actions/setup-go@v5.5.0
      with:
        go-version-file: go.mod
    - uses: mamba-org/setup-micromamba@v2.0.5
      with:
        micromamba-version: 2.3.0-0
        init-shell: none
    - name: make test, as root for the real kubelet
      run: sudo env "PATH=$PATH" bash .ci/run

  scenarios:
    strategy:
      fail-fast: false
      matrix:
        target: [test-versions, test-race]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v4.2.2
    - uses: actions/setup-go@v5.5.0
      with:
        go-version-file: go.mod
    - uses: mamba-org/setup-micromamba@v2.0.5
      with:
        micromamba-version: 2.3.0-0
        init-shell: none
    - run: sudo env "PATH=$PATH" bash .ci/run ${{ matrix.target }}

  windows-installer:
    runs-on: windows-2022
    timeout-minutes: 30
    steps:
    - uses: actions/checkout@v4.2.2
    - uses: actions/setup-go@v5.5.0
      with:
        go-version-file: go.mod
    - name: The installer under Windows PowerShell 5.1
      run: go test -count=1 -timeout=25m ./internal/node/windows

  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
    - uses: actions/checkout@v4.2.2
    - uses: actions/setup-go@v5.5.0
      with:
        go-version-file: go.mod
    - run: make kind-up kind-install
      env:
        # clusterctl reads Cluster API's release from GitHub.
        GITHUB_TOKEN: ${{ github.token }}
