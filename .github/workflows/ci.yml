name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  run:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    container:
      image: golang:1.26-bookworm # .ci/run installs Debian's packages
      options: --init # reaps the processes that tests leave without a parent
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the last release is built from history
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
