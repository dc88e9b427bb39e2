//go:build unix

package cli

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/format/checkpoint"
)

// The features are too many to be compared in full: only every second utterance is. They all lie at one offset.
func TestEveryTargetAndWeightIsCompared(t *testing.T) {
	t.Parallel()
	const dim, utterances = 1 << 14, checkpoint.Sampled/4/(1<<14) + 1
	dir := t.TempDir()
	write := func(name string, line func(utterance int) string) {
		var text strings.Builder
		for i := range utterances {
			fmt.Fprintf(&text, "u%d %s\n", i, line(i))
		}
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text.String()), 0o666))
	}
	frame := binary.LittleEndian.AppendUint32([]byte("\x00BFM \x04\x01\x00\x00\x00\x04"), dim)
	check(t, os.WriteFile(filepath.Join(dir, "frame"), append(frame, make([]byte, 4*dim)...), 0o666))
	check(t, os.WriteFile(filepath.Join(dir, "cv.scp"), []byte("u0 frame\n"), 0o666))
	proto := fmt.Sprintf(affine, dim, 2) + "<Softmax> <InputDim> 2 <OutputDim> 2\n"
	check(t, os.WriteFile(filepath.Join(dir, "proto"), []byte(proto), 0o666))
	write("feats.scp", func(int) string { return "frame" })
	write("ali", func(int) string { return "0" })
	write("weights", func(int) string { return "[ 1 ]" })
	write("other-ali", func(i int) string { return map[bool]string{false: "0", true: "1"}[i == 1] })
	write("other-weights", func(i int) string { return map[bool]string{false: "[ 1 ]", true: "[ 2 ]"}[i == 1] })

	args := trainArgs("--network proto --device cpu --max-epochs 1 --batch-size 64 --randomizer-size 64 "+
		"--train scp:feats.scp --train-targets ark:ali --cv scp:cv.scp --cv-targets ark:ali --frame-weights "+
		"ark:weights", "run")
	start(t, dir, args...).wait(t, 0)
	start(t, dir, append(args, "--train-targets", "ark:other-ali")...).
		wait(t, 1, "data: the training data has changed\\. ")
	start(t, dir, append(args, "--frame-weights", "ark:other-weights")...).
		wait(t, 1, "data: the training data has changed\\. ")
}
