// Package testengine runs a test of a package that uses engines once on each device.
package testengine

import (
	"log/slog"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testenv"
)

// Each runs body as a subtest on the CPU and on a GPU, which is skipped if there is none.
func Each(t *testing.T, body func(t *testing.T, eng *kiln.Engine)) {
	t.Helper()
	for _, device := range []string{"cpu", "cuda"} {
		t.Run(device, func(t *testing.T) {
			eng, err := kiln.Open(device, kiln.Logger(slog.New(slog.DiscardHandler)))
			if device == "cuda" {
				testenv.Need(t, "gpu", err)
			}
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() {
				if err := eng.Close(); err != nil {
					t.Error(err)
				}
			})
			body(t, eng)
		})
	}
}
