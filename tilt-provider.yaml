# For Cluster API's own Tilt set-up: list this checkout under provider_repos, and latchkey under enable_providers.
name: latchkey
config:
  image: registry.example.com/latchkey
  version: v0.1.99
  label: latchkey
  live_reload_deps: [main.go, go.mod, go.sum, api, handlers, internal, platforms, topology]
