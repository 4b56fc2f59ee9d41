# The figures of docs/performance.md. BENCH picks benchmarks, and BENCH_SIZE gives a smaller fleet for a quick look.

BENCH ?= .
BENCH_SIZE ?= 1000
# Two cores cannot serve 1,000 Clusters with live delivery, and play their servers and nodes too.
BENCH_LIVE_SIZE ?= $(shell expr $(BENCH_SIZE) / 2)

# Each wait has a limit of its own.
.PHONY: bench
bench: ## Measure the hooks and a fleet, and fail if a target is missed (an hour, 20 GiB)
	@go test ./test/bench -list '$(firstword $(subst /, ,$(BENCH)))' | grep '^Benchmark' || { echo "BENCH=$(BENCH) matches no benchmark in test/bench."; exit 1; }
	@hack/programs.sh etcd kube-apiserver
	go test ./test/bench -run '^$$' -bench '$(BENCH)' -timeout 0 -size $(BENCH_SIZE) -live-size $(BENCH_LIVE_SIZE)
