// Package bench measures the hooks and a fleet against their targets. Run it with "make bench".
//
// Its benchmarks hold all that depends on time or memory. Its tests hold the counts that do not.
package bench
