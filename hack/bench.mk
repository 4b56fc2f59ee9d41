# The figures of docs/performance.md. BENCH picks benchmarks, and BENCH_SIZE gives a smaller fleet for a quick look.

BENCH ?= .
BENCH_SIZE ?= 1000

.PHONY: bench
bench: ## Measure the hooks and a fleet, and fail if a target is missed (an hour, 20 GiB)
	@hack/programs.sh etcd kube-apiserver
	go test ./test/bench -run '^$$' -bench '$(BENCH)' -timeout 90m -size $(BENCH_SIZE)
