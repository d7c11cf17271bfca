package message_test

import (
	"flag"
	"testing"
)

// TestMain seeds the property tests. -rapid.seed=0 draws a fresh seed instead.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}
