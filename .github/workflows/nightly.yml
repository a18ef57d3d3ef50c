name: Nightly

on:
  schedule:
    - cron: "23 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: Redis versions, Valkey and MySQL
            conda: true
            run: .ci/packages && .ci/matrix --mysql
          - name: Chaos on a cluster
            run: .ci/packages && .ci/chaos cluster
          - name: Chaos under Sentinel
            run: .ci/packages && .ci/chaos sentinel
          - name: Chaos on one server
            run: .ci/packages && .ci/chaos single
          - name: Vulnerabilities
            run: .ci/vulncheck
    runs-on: ubuntu-latest
    timeout-minutes: 75
    container:
      image: golang:1.26-bookworm # .ci/packages installs Debian's packages
      options: --init # reaps the processes that tests leave without a parent
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the last release is built from history
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - if: matrix.conda
        uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: ${{ matrix.run }}
