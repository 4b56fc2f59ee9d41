# The long form of the seeded fault run. "make test" has the short form.

EVENTS ?= 240
SEED ?= $(shell date +%s)

.PHONY: test-faults
test-faults: sandbox-tools ## Run 240 seeded faults on the sandbox. SEED and EVENTS choose others
	go test ./test/e2e/faults -count=1 -timeout=60m -v -run '^TestASeededRunOfFaults' -seed=$(SEED) -events=$(EVENTS)
