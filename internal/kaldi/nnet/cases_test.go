package nnet

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/testing/testenv"
)

// rounding allows for the last digit of a weight.
var rounding = cmpopts.EquateApprox(6e-7, 1e-8)

// eachCase runs test inside the folder of each model that Kaldi made.
func eachCase(t *testing.T, test func(*testing.T, *Network)) {
	models, err := filepath.Glob(filepath.Join(testenv.Shared(t, "data", "kaldi", "nnets"), "*", "model.nnet"))
	if err != nil || len(models) == 0 {
		t.Fatalf("no models: %v", err)
	}
	for _, model := range models {
		t.Run(filepath.Base(filepath.Dir(model)), func(t *testing.T) {
			t.Chdir(filepath.Dir(model))
			test(t, readFile(t, "model.nnet"))
		})
	}
}

func readFile(t *testing.T, name string) *Network {
	t.Helper()
	n, err := ReadFile(t.Context(), name, kio.Env{})
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func encoded(t interface{ Fatal(...any) }, n *Network, binary bool) []byte {
	var b bytes.Buffer
	if err := n.Write(&b, binary); err != nil {
		t.Fatal(err)
	}
	return b.Bytes()
}

func TestWritesKaldisBytes(t *testing.T) {
	eachCase(t, func(t *testing.T, n *Network) {
		for name, binary := range map[string]bool{"model.nnet": true, "model.txt": false} {
			want, err := os.ReadFile(name)
			if got := encoded(t, n, binary); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%s: %v\n%s", name, err, cmp.Diff(string(want), string(got)))
			}
		}
		if diff := cmp.Diff(n, readFile(t, "model.txt"), rounding); diff != "" {
			t.Errorf("text differs from binary:\n%s", diff)
		}
	})
}

func TestPrototypesGiveKaldisWeights(t *testing.T) {
	eachCase(t, func(t *testing.T, want *Network) {
		name := "proto"
		if _, err := os.Stat(name); err != nil {
			name = "model.nnet"
		}
		got, prototype, err := Load(t.Context(), name, 777, kio.Env{})
		if err != nil || prototype != (name == "proto") {
			t.Fatalf("%s: prototype %v, error %v", name, prototype, err)
		}
		if diff := cmp.Diff(want, got, rounding); diff != "" {
			t.Error(diff)
		}
	})
}

func TestEveryCutIsNoticed(t *testing.T) {
	eachCase(t, func(t *testing.T, n *Network) {
		for _, binary := range []bool{true, false} {
			whole := bytes.TrimSpace(encoded(t, n, binary))
			for size := 3; size < len(whole); size += 1 + len(whole)/400 {
				if _, _, err := LoadFrom(t.Context(), bytes.NewReader(whole[:size]), 0, kio.Env{}); !errors.Is(err,
					io.ErrUnexpectedEOF) {
					t.Fatalf("binary %v, cut after %q: got %v", binary, whole[max(0, size-30):size], err)
				}
			}
		}
	})
}

func TestSpeechNetwork(t *testing.T) {
	transform := readFile(t, testenv.Shared(t, "data", "speech", "feature_transform.nnet"))
	n, _, err := Load(t.Context(), testenv.Shared(t, "data", "speech", "nnet.proto"), 777, kio.Env{})
	if err != nil {
		t.Fatal(err)
	}
	got := []int{transform.InputDim(), transform.OutputDim(), n.InputDim(), n.OutputDim(), n.NumParams()}
	if want := []int{40, 440, 440, 103, 441*512 + 2*513*512 + 513*103}; !cmp.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
