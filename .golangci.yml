version: "2"

run:
  build-tags: [history]

linters:
  default: none
  enable:
  - bodyclose
  - depguard
  - errcheck
  - errorlint
  - gocritic
  - govet
  - misspell
  - nilerr
  - noctx
  - revive
  - staticcheck
  - unconvert
  - unparam
  - unused
  settings:
    # Imports run one way: each layer may import the ones above it here. docs/architecture.md has the same order.
    # Only the manager knows which platforms exist.
    depguard:
      rules:
        api:
          list-mode: lax
          files: ["${base-path}/api/**", "!$test"]
          deny:
          - pkg: github.com/capi-latchkey/latchkey/internal
          - pkg: github.com/capi-latchkey/latchkey/handlers
          - pkg: github.com/capi-latchkey/latchkey/platforms
          - pkg: github.com/capi-latchkey/latchkey/topology
          - pkg: github.com/capi-latchkey/latchkey/test
        topology:
          list-mode: lax
          files: ["${base-path}/topology/**", "!$test"]
          deny:
          - pkg: github.com/capi-latchkey/latchkey/internal
          - pkg: github.com/capi-latchkey/latchkey/handlers
          - pkg: github.com/capi-latchkey/latchkey/platforms
          - pkg: github.com/capi-latchkey/latchkey/test
        base:
          list-mode: lax
          files: ["${base-path}/internal/platform/**", "${base-path}/internal/node/**", "${base-path}/internal/source/**", "${base-path}/internal/problem/**", "${base-path}/internal/netguard/**", "${base-path}/internal/schema/**", "${base-path}/internal/defaults/**", "${base-path}/internal/version/**", "!$test"]
          deny:
          - pkg: github.com/capi-latchkey/latchkey/platforms
          - pkg: github.com/capi-latchkey/latchkey/internal/cluster
          - pkg: github.com/capi-latchkey/latchkey/internal/store
          - pkg: github.com/capi-latchkey/latchkey/internal/derive
          - pkg: github.com/capi-latchkey/latchkey/internal/reconcile
          - pkg: github.com/capi-latchkey/latchkey/internal/features
          - pkg: github.com/capi-latchkey/latchkey/internal/credentials
          - pkg: github.com/capi-latchkey/latchkey/handlers
          - pkg: github.com/capi-latchkey/latchkey/internal/manager
          - pkg: github.com/capi-latchkey/latchkey/internal/cli
          - pkg: github.com/capi-latchkey/latchkey/test
        platforms:
          list-mode: lax
          files: ["${base-path}/platforms/**", "!$test"]
          deny:
          - pkg: github.com/capi-latchkey/latchkey/platforms
          - pkg: github.com/capi-latchkey/latchkey/internal/cluster
          - pkg: github.com/capi-latchkey/latchkey/internal/store
          - pkg: github.com/capi-latchkey/latchkey/internal/derive
          - pkg: github.com/capi-latchkey/latchkey/internal/reconcile
          - pkg: github.com/capi-latchkey/latchkey/internal/features
          - pkg: github.com/capi-latchkey/latchkey/internal/credentials
          - pkg: github.com/capi-latchkey/latchkey/handlers
          - pkg: github.com/capi-latchkey/latchkey/internal/manager
          - pkg: github.com/capi-latchkey/latchkey/internal/cli
          - pkg: github.com/capi-latchkey/latchkey/test
        objects:
          list-mode: lax
          files: ["${base-path}/internal/cluster/**", "${base-path}/internal/store/**", "!$test"]
          deny:
          - pkg: github.com/capi-latchkey/latchkey/platforms
          - pkg: github.com/capi-latchkey/latchkey/internal/derive
          - pkg: github.com/capi-latchkey/latchkey/internal/reconcile
          - pkg: github.com/capi-latchkey/latchkey/internal/features
          - pkg: github.com/capi-latchkey/latchkey/internal/credentials
          - pkg: github.com/capi-latchkey/latchkey/handlers
          - pkg: github.com/capi-latchkey/latchkey/internal/manager
          - pkg: github.com/capi-latchkey/latchkey/internal/cli
          - pkg: github.com/capi-latchkey/latchkey/test
        derive:
          list-mode: lax
          files: ["${base-path}/internal/derive/**", "!$test"]
          deny:
          - pkg: github.com/capi-latchkey/latchkey/platforms
          - pkg: github.com/capi-latchkey/latchkey/internal/reconcile
          - pkg: github.com/capi-latchkey/latchkey/internal/features
          - pkg: github.com/capi-latchkey/latchkey/internal/credentials
          - pkg: github.com/capi-latchkey/latchkey/handlers
          - pkg: github.com/capi-latchkey/latchkey/internal/manager
          - pkg: github.com/capi-latchkey/latchkey/internal/cli
          - pkg: github.com/capi-latchkey/latchkey/test
        reconcile:
          list-mode: lax
          files: ["${base-path}/internal/reconcile/**", "!$test"]
          deny:
          - pkg: github.com/capi-latchkey/latchkey/platforms
          - pkg: github.com/capi-latchkey/latchkey/internal/features
          - pkg: github.com/capi-latchkey/latchkey/internal/credentials
          - pkg: github.com/capi-latchkey/latchkey/handlers
          - pkg: github.com/capi-latchkey/latchkey/internal/manager
          - pkg: github.com/capi-latchkey/latchkey/internal/cli
          - pkg: github.com/capi-latchkey/latchkey/test
        features:
          list-mode: lax
          files: ["${base-path}/internal/features/**", "${base-path}/internal/credentials/**", "!$test"]
          deny:
          - pkg: github.com/capi-latchkey/latchkey/platforms
          - pkg: github.com/capi-latchkey/latchkey/handlers
          - pkg: github.com/capi-latchkey/latchkey/internal/manager
          - pkg: github.com/capi-latchkey/latchkey/internal/cli
          - pkg: github.com/capi-latchkey/latchkey/test
        handlers:
          list-mode: lax
          files: ["${base-path}/handlers/**", "!$test"]
          deny:
          - pkg: github.com/capi-latchkey/latchkey/platforms
          - pkg: github.com/capi-latchkey/latchkey/internal/manager
          - pkg: github.com/capi-latchkey/latchkey/internal/cli
          - pkg: github.com/capi-latchkey/latchkey/test
        manager:
          list-mode: lax
          files: ["${base-path}/internal/manager/**", "!$test"]
          deny:
          - pkg: github.com/capi-latchkey/latchkey/internal/cli
          - pkg: github.com/capi-latchkey/latchkey/test
    staticcheck:
      checks:
      - all
      # An error becomes a condition's message: whole sentences, for the person on call.
      - -ST1005
  exclusions:
    rules:
    - linters: [revive]
      text: "^error-strings:"
    # Published classes are still v1beta1, so Latchkey must read that version.
    - linters: [staticcheck]
      text: '^SA1019: "sigs.k8s.io/cluster-api/api/.*/v1beta1" is deprecated'

formatters:
  enable:
  - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
