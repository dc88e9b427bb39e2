package cli

import (
	"io"
	"testing"

	"github.com/kiln/kiln"
)

func TestTuningFlagsBecomeOptions(t *testing.T) {
	for name, want := range map[string]kiln.Tuning{
		"measured": kiln.Measured, "heuristic": kiln.Heuristic, "deterministic": kiln.Deterministic,
	} {
		cmd, _ := parse([]string{"predict", "--network=run", "--tuning=" + name, "--workspace-limit=3", "a.png"},
			io.Discard, io.Discard)
		flags := cmd.(*predictCommand).Engine.Algorithms
		if opts := flags.Options(); len(opts) != 2 || opts[0] != want || *flags.WorkspaceLimit != 3 {
			t.Errorf("%s gives %v, and a limit of %v", name, opts, flags.WorkspaceLimit)
		}
	}
}
