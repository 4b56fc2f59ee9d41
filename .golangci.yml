version: "2"

linters:
  default: none
  enable:
  - bodyclose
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
