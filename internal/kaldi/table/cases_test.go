package table

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/testing/testenv"
)

// runCase reads a table in each of the three ways, and compares its text with Kaldi's, byte for byte.
func runCase[T any](t *testing.T, codec *kio.Codec[T], rspecifier string) {
	want, err := os.ReadFile("expected.txt")
	if err != nil {
		t.Fatal(err)
	}
	items := readEveryWay(t, rspecifier, codec, kio.Env{})
	if diff := cmp.Diff(string(want), written(t, "ark,t:-", codec, items)); diff != "" {
		t.Error(diff)
	}
	name := filepath.Base(t.Name())
	if name == "matrix-fm" || name == "matrix-empty" || strings.HasSuffix(name, "-binary") {
		if stored, _ := os.ReadFile("in.ark"); written(t, "ark:-", codec, items) != string(stored) {
			t.Error("the binary form differs from Kaldi's")
		}
	}
}

func TestKaldisCases(t *testing.T) {
	cases, err := filepath.Glob(filepath.Join(testenv.Shared(t, "data", "kaldi", "tables"), "*", "args"))
	if err != nil || len(cases) == 0 {
		t.Fatalf("no cases: %v", err)
	}
	for _, path := range cases {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			t.Chdir(filepath.Dir(path))
			args, _ := os.ReadFile("args")
			tool, rest, _ := strings.Cut(strings.TrimSpace(string(args)), " ")
			rspecifier := strings.Trim(strings.TrimSuffix(rest, " ark,t:OUT"), "'")
			switch tool {
			case "copy-feats":
				runCase(t, kio.Matrices, rspecifier)
			case "copy-vector":
				runCase(t, kio.Vectors, rspecifier)
			case "copy-int-vector":
				runCase(t, kio.IntVectors, rspecifier)
			case "copy-post":
				runCase(t, kio.Posteriors, rspecifier)
			case "ali-to-post":
				runCase(t, kio.Targets(kio.AlignmentForm), rspecifier)
			default:
				t.Fatalf("unknown tool %q", tool)
			}
		})
	}
}

func TestCompressesAsKaldiDid(t *testing.T) {
	t.Chdir(testenv.Shared(t, "data", "kaldi", "tables"))
	items := readEveryWay(t, "ark:matrix-fm/in.ark", kio.Matrices, kio.Env{})
	for name, method := range map[string]kio.Compression{
		"cm-auto": kio.Automatic, "cm": kio.SpeechFeature, "cm2": kio.TwoByte, "cm3": kio.OneByte,
	} {
		if want, _ := os.ReadFile("matrix-" + name + "/in.ark"); written(t, "ark:-", kio.Compressed(method),
			items) != string(want) {
			t.Errorf("%s differs from Kaldi's", name)
		}
	}
}

func TestSpeechFramesMatchTheirTargets(t *testing.T) {
	t.Chdir(testenv.Shared(t, "data", "speech"))
	features := index(t, "scp:train/feats.shuffled.scp", kio.Matrices, kio.Env{})
	targets, err := OpenTargets(t.Context(), "ark:train/ali.ark", kio.Env{})
	if err != nil {
		t.Fatal(err)
	}
	defer targets.Close()
	var frames int
	var p kio.Posterior
	for i := range features.Len() {
		j, _ := targets.Find(features.Key(i))
		rows, err := features.Rows(i)
		err = errors.Join(err, targets.Read(j, &p), p.Check(103))
		if err != nil || p.Len() != rows || !p.Hard() {
			t.Fatalf("%s: %d rows, %d targets, %v", features.Key(i), rows, p.Len(), err)
		}
		frames += rows
	}
	if frames != 100305 {
		t.Errorf("got %d frames", frames)
	}
}

// kaldiCopies has a tool of Kaldi's read our archive through our list, and compares what it writes with what we do.
func kaldiCopies[T any](t *testing.T, from, to *kio.Codec[T], items []item[T], tool string, flags ...string) {
	for _, form := range []string{"b", "t"} {
		written(t, "ark,scp,"+form+":a.ark,a.scp", from, items)
		stored := readEveryWay(t, "scp:a.scp", from, kio.Env{})
		var stderr bytes.Buffer
		cmd := exec.CommandContext(t.Context(), testenv.Program(t, "kaldi", tool),
			append(flags, "scp:a.scp", "ark,"+form+":-")...)
		cmd.Stderr = &stderr
		got, err := cmd.Output()
		if want := written(t, "ark,"+form+":-", to, stored); err != nil || string(got) != want {
			t.Errorf("%s %v, form %s: %v\n%s%.500s", tool, flags, form, err, &stderr, cmp.Diff(string(got), want))
		}
	}
}

func TestAgreesWithKaldi(t *testing.T) {
	testenv.Program(t, "kaldi", "nnet-copy")
	t.Chdir(t.TempDir())
	random := rand.New(rand.NewPCG(1, 2))
	var matrices []item[kio.Matrix]
	for _, rows := range []int{1, 2, 4, 5, 8, 9, 300} {
		m := kio.Matrix{Rows: rows, Cols: 7, Data: make([]float32, 7*rows)}
		for i := range m.Data {
			m.Data[i] = float32(random.NormFloat64()*float64(i%7*rows)) + 1
		}
		matrices = append(matrices, item[kio.Matrix]{fmt.Sprint("ü", rows), m})
	}
	for method := kio.Automatic; method <= kio.OneByteFraction; method++ {
		kaldiCopies(t, kio.Matrices, kio.Compressed(method), matrices, "copy-feats", "--compress",
			fmt.Sprint("--compression-method=", method))
		kaldiCopies(t, kio.Compressed(method), kio.Matrices, append(matrices, item[kio.Matrix]{Key: "empty"}),
			"copy-feats")
	}
	kaldiCopies(t, kio.Vectors, kio.Vectors, []item[[]float32]{{"a", nil}, {"b", matrices[2].Value.Data}},
		"copy-vector")
	kaldiCopies(t, kio.IntVectors, kio.IntVectors, []item[[]int32]{{"a", nil}, {"b", []int32{-1, 1 << 30}}},
		"copy-int-vector")
	soft := kio.Posterior{Pairs: []kio.Pair{{ID: 3, Weight: 0.25}, {ID: 1, Weight: 0.75}}, Ends: []int{0, 2}}
	kaldiCopies(t, kio.Posteriors, kio.Posteriors, []item[kio.Posterior]{{Key: "a"}, {"b", soft}}, "copy-post")
}
