package serve_test

import (
	"fmt"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/modeltest"
	"github.com/kiln/kiln/pretrained"
)

// llama1B has the shape of Llama-3.2-1B, and no token that ends a text.
var llama1B = modeltest.Config{
	"model_type": "llama", "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192,
	"num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": true,
	"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 500000, "rope_scaling": object{
		"rope_type": "llama3", "factor": 32, "low_freq_factor": 1, "high_freq_factor": 4,
		"original_max_position_embeddings": 8192,
	},
}

// BenchmarkLlama1B streams texts through HTTP from a random model on the GPU. The texts average 1,024 tokens while
// they grow, as those of kiln bench's decode1 and decode32 have. "tokens/s" counts all the time, that for the prompts
// too, and "steady-tokens/s" the time in which every caller is receiving.
//
//	go test ./serve -run '^$' -bench Llama1B -benchtime 3x
func BenchmarkLlama1B(b *testing.B) {
	enginetest.Open(b, "cuda") // which skips before the model is written
	benchmarkCallers(b, listen(b, load(b, "cuda", llama1B)), 512, 1024)
}

// BenchmarkTiny is the same on the CPU, with a model so small that it shows the server's own costs.
func BenchmarkTiny(b *testing.B) {
	benchmarkCallers(b, listen(b, load(b, "cpu", llama, pretrained.MaxBatch(32))), 32, 256)
}

func benchmarkCallers(b *testing.B, server *httptest.Server, prompt, tokens int) {
	for _, sampling := range []object{{"temperature": 0}, {"temperature": 0.6, "top_p": 0.9}} {
		for _, callers := range []int{1, 32} {
			b.Run(fmt.Sprintf("temperature=%v/callers=%d", sampling["temperature"], callers), func(b *testing.B) {
				for range 2 { // to compile, and to capture
					generateTogether(b, server, callers, prompt, tokens, sampling)
				}
				steady := 0.0
				for b.Loop() {
					steady += generateTogether(b, server, callers, prompt, tokens, sampling)
				}
				b.ReportMetric(float64(b.N*callers*tokens)/b.Elapsed().Seconds(), "tokens/s")
				b.ReportMetric(steady/float64(b.N), "steady-tokens/s")
			})
		}
	}
}

// generateTogether returns the chunks a second, from the last caller's first to the first caller's last. A chunk is a
// token, but for the few tokens that are part of a character.
func generateTogether(b *testing.B, server *httptest.Server, callers, prompt, tokens int, sampling object) float64 {
	var begun, ended, chunks atomic.Int64
	var from, to time.Time
	var group errgroup.Group
	for i := range callers {
		ids, _ := kiln.Data[int32](enginetest.Indexes(i, 256, prompt))
		params := modeltest.Config(sampling).With(object{"prompt": ids, "max_tokens": tokens, "seed": i})
		group.Go(func() error {
			first := true
			err := stream(b.Context(), server, params, func(string) bool {
				if first && begun.Add(1) == int64(callers) {
					from = time.Now()
				} else if begun.Load() == int64(callers) && ended.Load() == 0 {
					chunks.Add(1)
				}
				first = false
				return true
			})
			if ended.Add(1) == 1 {
				to = time.Now()
			}
			return err
		})
	}
	check(b, group.Wait())
	return float64(chunks.Load()) / to.Sub(from).Abs().Seconds()
}
