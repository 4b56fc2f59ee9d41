# The long form of the seeded fault run, and fuzzing. "make test" has the short form, and the fuzz targets' seeds.

EVENTS ?= 240
SEED ?= $(shell date +%s)

.PHONY: test-faults
test-faults: sandbox-tools ## Run 240 seeded faults on the sandbox. SEED and EVENTS choose others
	go test ./test/e2e/faults -count=1 -timeout=60m -v -run '^TestASeededRunOfFaults' -seed=$(SEED) -events=$(EVENTS)

FUZZTIME ?= 10s

# Go fuzzes one target at a time. It keeps a failing input in the package's testdata, where "make test" finds it.
# Shrinking each new input for its default minute would use up the time.
.PHONY: fuzz
fuzz: ## Run each fuzz target for 10 seconds. FUZZTIME chooses another time
	@git grep -o '^func Fuzz[A-Za-z0-9]*' -- '*_test.go' | while IFS=': ' read -r file _ target; do \
		echo "$$file: $$target"; \
		go test "./$$(dirname "$$file")" -run '^$$' -fuzz "^$$target\$$" -fuzztime=$(FUZZTIME) -fuzzminimizetime=20x </dev/null || exit; \
	done
