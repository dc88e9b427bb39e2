package soak_test

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/modeltest"
	"github.com/kiln/kiln/pretrained"
	"github.com/kiln/kiln/serve"
)

// Each round is 64 callers with mixed lengths, many of whom leave early. The sizes are so few that the first rounds
// compile them all.
func TestGeneratingStaysFlat(t *testing.T) {
	const callers, warmRounds = 64, 3
	eng, dir := et.Open(t, "cpu", kiln.Threads(1)), modeltest.Write(t, modeltest.Decoders["llama"])
	model, err := pretrained.Load(t.Context(), eng, dir, pretrained.MaxBatch(4), pretrained.CacheTokens(96))
	must(t, err)
	defer model.Close()
	handler, err := serve.New(model)
	must(t, err)
	random := rand.New(rand.NewPCG(1, 2))
	round := func() {
		server := httptest.NewServer(handler)
		defer server.Close()
		var group sync.WaitGroup
		for range callers {
			body := fmt.Sprintf(`{"prompt": %q, "max_tokens": %d, "temperature": 1, "stream": true}`,
				strings.Repeat("a", 1+random.IntN(30)), 1+random.IntN(30))
			lines := random.IntN(60)
			group.Go(func() {
				response, err := server.Client().Post(server.URL+"/v1/completions", "", strings.NewReader(body))
				if err != nil || response.StatusCode != http.StatusOK {
					t.Errorf("the answer is %v, %v", response, err)
					return
				}
				defer response.Body.Close()
				for scanner := bufio.NewScanner(response.Body); lines > 0 && scanner.Scan(); {
					lines--
				}
			})
		}
		group.Wait()
	}
	for _, err := range model.Generate(t.Context(), pretrained.Tokens(make([]int32, 60)), pretrained.MaxTokens(1)) {
		must(t, err) // the longest text that may be fed again
	}
	for range warmRounds {
		round()
	}
	before, start, rounds := usage(t, eng), time.Now(), 0
	for ; rounds < 3 || full && time.Since(start) < 10*time.Minute; rounds++ {
		round()
	}
	t.Logf("%d requests in %v", rounds*callers, time.Since(start))
	staysFlat(t, eng, before)
}
