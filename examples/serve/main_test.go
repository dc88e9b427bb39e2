package main

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

func post(t *testing.T, url, text string) (status int, vector []float32) {
	response, err := http.Post(url, "text/plain", strings.NewReader(text))
	if err != nil {
		t.Error(err)
		return 0, nil
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		if err := json.NewDecoder(response.Body).Decode(&vector); err != nil {
			t.Error(err)
		}
	}
	return response.StatusCode, vector
}

func unpadded(t *testing.T, eng *kiln.Engine, model *encoder, text string) *kiln.Array {
	return enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{model.embed(in[0], in[1])}
	}, []*kiln.Array{kiln.NewArray([]byte(text)), kiln.Scalar(len(text))})[0]
}

func TestRequestsAtOnceCompileNothing(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		var traces atomic.Int32
		model := newEncoder()
		model.Head = nn.Sequential{model.Head, nn.Func(func(x kiln.Tensor) kiln.Tensor { traces.Add(1); return x })}
		handler, err := newHandler(t.Context(), eng, model)
		if err != nil {
			t.Fatal(err)
		}
		server, prepared := httptest.NewServer(handler), traces.Load()
		defer server.Close()
		text, lengths := strings.Repeat("many goroutines, one model. ", 10), []int{1, 9, 16, 17, 65, longest}
		vectors := make([][]float32, 4*len(lengths))
		var all sync.WaitGroup
		for i := range vectors {
			all.Go(func() { _, vectors[i] = post(t, server.URL+"/embed", text[:lengths[i%len(lengths)]]) })
		}
		all.Wait()
		if prepared != 3 || traces.Load() != 3 {
			t.Errorf("%d traces before the requests and %d after, want 3", prepared, traces.Load())
		}
		for first, length := range lengths {
			want := unpadded(t, eng, model, text[:length])
			for i := first; i < len(vectors); i += len(lengths) {
				enginetest.Near(t, text[:length], kiln.NewArray(vectors[i]), want, enginetest.TolF32)
			}
		}
		for _, bad := range []string{"", text[:longest+1]} {
			if status, _ := post(t, server.URL+"/embed", bad); status != http.StatusBadRequest {
				t.Errorf("%d bytes gave status %d", len(bad), status)
			}
		}
	})
}

func TestRunServesSavedWeightsOnLoopback(t *testing.T) {
	eng, model, path := enginetest.Open(t, "cpu", kiln.Seed(7)), newEncoder(), filepath.Join(t.TempDir(), "weights")
	var weights bytes.Buffer
	if err := eng.Save(&weights, kiln.Vars(model)); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, weights.Bytes(), 0o666); err != nil {
		t.Fatal(err)
	}
	var vector []float32
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	err := run(ctx, "cpu", path, 0, func(url string) {
		defer stop()
		if !strings.HasPrefix(url, "http://127.0.0.1:") {
			t.Fatalf("it listens at %s", url)
		}
		_, vector = post(t, url, "hello")
	})
	if err != nil {
		t.Fatal(err)
	}
	enginetest.Near(t, "the vector", kiln.NewArray(vector), unpadded(t, eng, model, "hello"), enginetest.TolF32)
}
