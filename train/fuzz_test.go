package train_test

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/fuzztest"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

// fitUntil trains for two epochs of three batches from the checkpoints in dir, and is interrupted at a batch.
func fitUntil(tb testing.TB, dir string, interruptAt int) error {
	quiet := train.Logger(slog.New(slog.DiscardHandler))
	checkpoints, err := train.OpenCheckpoints(dir, map[string]any{"data": map[string]int{"size": 3}}, quiet)
	if err != nil {
		return err
	}
	defer checkpoints.Close()
	ctx, interrupt := context.WithCancel(context.Background())
	defer interrupt()
	src := data.FromSeq(func(yield func([]*kiln.Array, error) bool) {
		for i := 0; i < 3 && yield([]*kiln.Array{kiln.NewArray([]float32{1, 2})}, nil); i++ {
			interruptAt--
			if interruptAt == 0 {
				interrupt()
			}
		}
	})
	_, err = train.Fit(ctx, enginetest.Open(tb, "ref"), newScripted(nil, optim.Momentum(0.5)).task, src,
		train.Epochs(2), train.Validate(batches(2, 1, 2)), train.EarlyStop(2), train.Checkpoint(checkpoints, 0), quiet)
	return err
}

// FuzzResume continues a run from any sections, and any bytes after them, under a checksum that is right.
func FuzzResume(f *testing.F) {
	for _, interruptAt := range []int{2, 5, 0} {
		dir := f.TempDir()
		if err := fitUntil(f, dir, interruptAt); err != nil && !errors.Is(err, context.Canceled) {
			f.Fatal(err)
		}
		paths, _ := filepath.Glob(filepath.Join(dir, "*.ckpt"))
		if len(paths) == 0 && interruptAt == 0 {
			f.Fatal("the run left no checkpoint")
		}
		for _, path := range paths {
			file, readErr := os.ReadFile(path)
			sections, err := checkpoint.Decode(file)
			if err := errors.Join(readErr, err); err != nil {
				f.Fatal(err)
			}
			f.Add(sections[0], sections[1], sections[2], []byte{})
		}
	}
	f.Fuzz(func(t *testing.T, identity, state, vars, rest []byte) {
		file := []byte("kilnckpt\x01\x00\x00\x00")
		for _, section := range [][]byte{identity, state, vars} {
			file = append(binary.LittleEndian.AppendUint64(file, uint64(len(section))), section...)
		}
		file = append(file, rest...)
		file = binary.LittleEndian.AppendUint32(file, crc32.Checksum(file, crc32.MakeTable(crc32.Castagnoli)))
		dir := t.TempDir()
		err := os.WriteFile(filepath.Join(dir, "00000001.ckpt"), file, 0o666)
		if err != nil {
			t.Fatal(err)
		}
		// A few bytes of the state can describe a metric with 16,384 lanes.
		fuzztest.Bounded(t, 256*len(file)+32<<10*len(state), func() { err = fitUntil(t, dir, 0) })
		if err != nil && strings.Contains(err.Error(), "panic: ") {
			t.Fatal(err)
		}
	})
}
