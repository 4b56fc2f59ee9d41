# Live reload of Latchkey in the cluster that "make kind-up" starts.

# Tilt's own guard would accept any local cluster, and this installs an extension that can hold upgrades.
if k8s_context() != 'kind-latchkey':
    fail('The Kubernetes context is "%s". Run "make kind-up", or "kubectl config use-context kind-latchkey".' % k8s_context())

local_resource(
    'binary',
    cmd='go build -o .tiltbuild/latchkey .',
    env={'CGO_ENABLED': '0', 'GOOS': 'linux'},
    deps=['main.go', 'go.mod', 'go.sum', 'api', 'handlers', 'internal', 'platforms', 'topology'],
    ignore=['**/*_test.go'],
)

# The shell starts the binary again whenever a live update has ended it.
docker_build(
    'registry.example.com/latchkey',
    '.tiltbuild',
    dockerfile_contents='''
FROM docker.io/library/busybox:1.37.0
COPY --chown=65532:65532 . /app
USER 65532:65532
ENTRYPOINT ["sh", "-c", "trap 'pkill -x latchkey; exit' TERM; while :; do latchkey \\"$@\\" & wait; sleep 1; done", "sh"]
ENV PATH=/app:/bin
''',
    live_update=[sync('.tiltbuild', '/app'), run('pkill -x latchkey || true')],
)

objects = decode_yaml_stream(kustomize('config/default'))
for o in objects:
    if o['kind'] == 'Deployment':
        o['spec']['replicas'] = 1
        manager = o['spec']['template']['spec']['containers'][0]
        manager['args'] += ['--shutdown-delay=0s', '--early-warning=false', '-v=2']
        manager['securityContext']['readOnlyRootFilesystem'] = False
k8s_yaml(encode_yaml_stream(objects))
k8s_resource('latchkey', resource_deps=['binary'])

local_resource(
    'example',
    cmd='kubectl --context kind-latchkey apply -f examples/azure',
    deps=['examples/azure'],
    resource_deps=['latchkey'],
    auto_init=False,
    trigger_mode=TRIGGER_MODE_MANUAL,
)
