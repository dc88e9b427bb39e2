package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/hubtest"
	"github.com/kiln/kiln/internal/testing/modeltest"
	"github.com/kiln/kiln/onnx"
	"github.com/kiln/kiln/pretrained"
)

func succeed(t *testing.T, args ...string) string {
	t.Helper()
	status, stdout, stderr := call(t, args...)
	if status != 0 {
		t.Fatalf("kiln %v exits with %d: %s", args, status, stderr)
	}
	return stdout
}

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles many models")
	}
}

// writeRows writes rows of unequal lengths, from a format that takes a text and a small number.
func writeRows(t *testing.T, count int, format string) string {
	var text bytes.Buffer
	for i := range count {
		fmt.Fprintf(&text, format+"\n", strings.Repeat(fmt.Sprint("row ", i*i), 1+i%5), i%3)
	}
	path := filepath.Join(t.TempDir(), "rows.jsonl")
	if err := os.WriteFile(path, text.Bytes(), 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

const textRow, labelRow, pairRow = `{"text": %q, "id": %d}`, `{"text": %q, "label": "c%d"}`,
	`{"query": %q, "positive": "to %[1]s%d"}`

func lossOf(t *testing.T, device, network, rows string) float64 {
	t.Helper()
	var score struct{ Loss float64 }
	out := succeed(t, "eval", "--device", device, "--precision", "fp32", "--network", network, "--data", rows, "--json")
	if err := json.Unmarshal([]byte(out), &score); err != nil {
		t.Fatal(err)
	}
	return score.Loss
}

// Python takes each text alone, so this also shows that packed texts do not see each other.
func TestPythonFindsATunedModelsLoss(t *testing.T) {
	skipIfShort(t)
	python, args := hubtest.Python(t), []string{filepath.Join("testdata", "losses.py")}
	t.Parallel()
	var want []float64
	bare := modeltest.Encoders["bert"].With(modeltest.Config{"architectures": []string{"BertModel"}})
	for _, c := range []struct {
		config modeltest.Config
		row    string
	}{
		{modeltest.Decoders["llama-biased"], textRow}, {modeltest.Decoders["gpt2"], textRow}, {bare, labelRow},
		{modeltest.Encoders["distilbert"], labelRow}, {modeltest.Encoders["roberta"], labelRow},
		{modeltest.Encoders["mpnet"], pairRow},
	} {
		base, rows := modeltest.Write(t, c.config), writeRows(t, 12, c.row)
		for _, how := range []string{"--lora=3", "--accumulate=2"} {
			run := filepath.Join(t.TempDir(), "run")
			succeed(t, "train", "--device=cpu", "--network", base, "--data", rows, "--learn-rate=0.003",
				how, "--out", run)
			args, want = append(args, run, rows), append(want, lossOf(t, "cpu", run, rows))
			if how == "--lora=3" {
				succeed(t, "export", run, "--out", run+"-merged")
				args, want = append(args, run+"-merged", rows), append(want, want[len(want)-1])
			}
		}
	}
	cmd := exec.CommandContext(t.Context(), python, args...)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	var got []float64
	if err != nil || json.Unmarshal(out, &got) != nil || len(got) != len(want) {
		t.Fatalf("%v: %s", err, out)
	}
	for i := range want {
		if math.Abs(got[i]-want[i]) > 1e-4*(1+want[i]) {
			t.Errorf("%s: Python's loss is %v, and kiln's %v", args[1+2*i], got[i], want[i])
		}
	}
}

func TestTuningOnAGPULowersTheLoss(t *testing.T) {
	enginetest.Open(t, "cuda")
	for _, c := range []struct {
		config   modeltest.Config
		row, how string
	}{
		{modeltest.Decoders["qwen3"], textRow, "--lora=8"}, {modeltest.Encoders["bert"], pairRow, "--seed=1"},
	} {
		base, rows, run := modeltest.Write(t, c.config), writeRows(t, 40, c.row), filepath.Join(t.TempDir(), "run")
		succeed(t, "train", "--device=cuda", "--network", base, "--data", rows, "--cv", rows, "--learn-rate=0.005",
			"--max-epochs=20", c.how, "--out", run)
		before, after, onGPU := lossOf(t, "cpu", base, rows), lossOf(t, "cpu", run, rows), lossOf(t, "cuda", run, rows)
		if after > 0.8*before || math.Abs(after-onGPU) > 1e-3 {
			t.Errorf("the loss went from %v to %v, which is %v on the GPU", before, after, onGPU)
		}
	}
}

func TestAKilledTuningEndsWithTheSameBytes(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	base, rows, dir := modeltest.Write(t, modeltest.Decoders["gpt2"]), writeRows(t, 120, textRow), t.TempDir()
	args := []string{
		"train", "--device=cpu", "--network", base, "--data", rows, "--lora=2", "--batch-size=1",
		"--checkpoint-every=1ms", "--out",
	}
	succeed(t, append(args, filepath.Join(dir, "whole"))...)
	cmd := exec.CommandContext(t.Context(), "kiln", append(args, filepath.Join(dir, "killed"))...)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(time.Millisecond) {
		if _, err := os.Stat(filepath.Join(dir, "killed", "metrics.jsonl")); err == nil {
			break
		}
	}
	_, _ = cmd.Process.Kill(), cmd.Wait()
	succeed(t, append(args, filepath.Join(dir, "killed"))...)
	whole, _ := os.ReadFile(filepath.Join(dir, "whole", "adapter_model.safetensors"))
	if killed, err := os.ReadFile(filepath.Join(dir, "killed", "adapter_model.safetensors")); err != nil ||
		!bytes.Equal(whole, killed) {
		t.Errorf("the adapters differ: %v", err)
	}
}

func TestAnExportedEncoderGivesItsEmbeddings(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	base := modeltest.Write(t,
		modeltest.Encoders["mpnet"].With(modeltest.Config{"architectures": []string{"MPNetModel"}}))
	file, eng := filepath.Join(t.TempDir(), "model.onnx"), enginetest.Open(t, "cpu")
	succeed(t, "export", base, "--out", file)
	model, err := pretrained.Load(t.Context(), eng, base)
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	want, err := model.Embed(t.Context(), []string{"abc", "d"})
	if err != nil {
		t.Fatal(err)
	}
	exported, err := onnx.Load(file)
	if err != nil {
		t.Fatal(err)
	}
	const start, end = modeltest.Start, modeltest.End
	got := enginetest.Run(t, eng, exported.Apply, []*kiln.Array{
		kiln.NewArray([]int64{start, 'a', 'b', 'c', end, start, 'd', end, 1, 1}, 2, 5),
		kiln.NewArray([]int64{1, 1, 1, 1, 1, 1, 1, 1, 0, 0}, 2, 5),
	})
	enginetest.Near(t, "the embeddings", got[0], kiln.NewArray(append(want[0], want[1]...), 2, len(want[0])), 1e-5)
}

func TestMergingKeepsWhatAnAdapterLearnedOverAQuantizedBase(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for _, name := range []string{"gpt2", "qwen3", "llama-biased"} {
		dir, rows := t.TempDir(), writeRows(t, 12, textRow)
		small, run, merged := filepath.Join(dir, "small"), filepath.Join(dir, "run"), filepath.Join(dir, "merged")
		succeed(t, "export", modeltest.Write(t, modeltest.Decoders[name]), "--quantize=int4", "--out", small)
		succeed(t, "train", "--device=cpu", "--network", small, "--data", rows, "--lora=4", "--learn-rate=0.002",
			"--out", run)
		succeed(t, "export", run, "--out", merged)
		before, want, got := lossOf(t, "cpu", small, rows), lossOf(t, "cpu", run, rows), lossOf(t, "cpu", merged, rows)
		if !(math.Abs(got-want) < 0.05*(before-want)) { // a quantized product rounds its input too
			t.Errorf("%s: the loss fell from %v to %v, and is %v once merged", name, before, want, got)
		}
	}
}

// PEFT saves a new head with the adapter, and nothing about its labels.
func TestAnAdapterBringsItsHead(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for _, name := range []string{"bert", "distilbert", "roberta"} {
		base := modeltest.Write(t, modeltest.Encoders[name].With(modeltest.Config{"architectures": []string{"Model"}}))
		rows, run := writeRows(t, 12, `{"text": %q, "label": %d}`), filepath.Join(t.TempDir(), "run")
		succeed(t, "train", "--device=cpu", "--network", base, "--data", rows, "--lora=2", "--out", run)
		want := lossOf(t, "cpu", run, rows)
		check(t, os.Remove(filepath.Join(run, "head_config.json")))
		if got := lossOf(t, "cpu", run, rows); got != want {
			t.Errorf("%s: the loss is %v, want %v", name, got, want)
		}
	}
}
