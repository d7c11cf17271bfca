package dedup_test

import (
	"flag"
	"testing"

	"go.uber.org/goleak"
)

// TestMain seeds the property tests. -rapid.seed=0 draws a fresh seed instead.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}
