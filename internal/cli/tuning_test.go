package cli

import (
	"io"
	"testing"

	"github.com/kiln/kiln"
)

func TestTuningFlagsBecomeOptions(t *testing.T) {
	for name, want := range map[string]kiln.Tuning{"measured": kiln.Measured, "heuristic": kiln.Heuristic, "deterministic": kiln.Deterministic} {
		cmd, _ := parse([]string{"predict", "--network=run", "--tuning=" + name, "--workspace-limit=3", "a.png"}, io.Discard, io.Discard)
		flags := cmd.(*predictCommand).Engine
		if opts := flags.compile(kiln.FP32); len(opts) != 3 || opts[0] != want || flags.Algorithms.WorkspaceLimit.bytes != 3<<20 {
			t.Errorf("%s gives %v, and a limit of %v", name, opts, flags.Algorithms.WorkspaceLimit)
		}
	}
}
