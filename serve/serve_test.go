package serve_test

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln/pretrained"
	"github.com/kiln/kiln/serve"
)

func TestCallersGetWhatTheyGetAlone(t *testing.T) {
	model, random := load(t, "cpu", llama, pretrained.CacheTokens(1024)), rand.New(rand.NewPCG(1, 2))
	server, gate := listen(t, model), make(chan struct{})
	var callers sync.WaitGroup
	for i := range 64 {
		prompt, tokens := strings.Repeat(fmt.Sprint(i, " "), 1+random.IntN(70)), 1+random.IntN(60)
		temperature, chunks := float64(i%2), 1+random.IntN(2*tokens) // about half leave early
		want := generated(t, model, pretrained.Text(prompt),
			pretrained.MaxTokens(tokens), pretrained.Temperature(temperature), pretrained.Seed(uint64(i)))
		callers.Go(func() {
			<-gate
			got, params := "", object{"prompt": prompt, "max_tokens": tokens, "temperature": temperature, "seed": i}
			err := stream(t.Context(), server, params, func(text string) bool {
				got, chunks = got+text, chunks-1
				return chunks > 0
			})
			if err != nil || !strings.HasPrefix(want, got) || chunks > 0 && got != want {
				t.Errorf("caller %d got %q and %v, want %q", i, got, err, want)
			}
		})
	}
	close(gate)
	callers.Wait()
}

func waitForMetric(t *testing.T, h http.Handler, line string) {
	t.Helper()
	for range 3000 {
		if strings.Contains(answer(h, local("/metrics", "")).Body.String(), "\n"+line+"\n") {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
	t.Fatalf("the metrics never had %s", line)
}

func TestTheQueue(t *testing.T) {
	model := load(t, "cpu", llama.With(object{"max_position_embeddings": 1 << 20}), pretrained.MaxBatch(1))
	server := listen(t, model, serve.Queue(1))
	h, short := server.Config.Handler, `{"prompt": "a"}`
	check(t, stream(t.Context(), server, object{"prompt": "a", "max_tokens": 1 << 19}, func(string) bool {
		if w := answer(h, local("/v1/completions", short)); w.Code != 429 || w.Header().Get("Retry-After") == "" {
			t.Errorf("with the queue full the answer is %d %s", w.Code, w.Body)
		}
		return false
	}))
	waitForMetric(t, h, `kiln_requests_total{code="499",route="/v1/completions"} 1`)
	if w := answer(h, local("/v1/completions", short)); w.Code != http.StatusOK {
		t.Errorf("once the caller has left the answer is %d %s", w.Code, w.Body)
	}
	waitForMetric(t, h, "kiln_input_tokens_total 2")
}

func TestParametersAreHonouredOrRefused(t *testing.T) {
	const chat, text, embed, rerank = "/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/rerank"
	const hello = `{"max_tokens": 2, "messages": [{"role": "user", "content": "Hi"}]`
	decoder, encoder := handle(t, load(t, "cpu", llama), serve.MaxBody(1000)), handle(t, load(t, "cpu", bert))
	long := strings.Repeat("a", 400)
	for _, c := range []struct {
		path, body string
		status     int
		want       string
	}{
		{text, `{"prompt": [7], "n": 1.0, "logit_bias": { }, "echo": null, "user": "x"}`, 200, `"prompt_tokens":1,`},
		{text, `{"prompt": [[7, 8]]}`, 200, `"completion_tokens":16,"prompt_tokens":2,`},
		{text, "\ufeff" + `{"prompt": ["abc"]}`, 200, `"prompt_tokens":3,`},
		{text, `{"prompt": ["a", "b"]}`, 400, `"param":"prompt"`},
		{text, `{"prompt": [7, null]}`, 400, `"param":"prompt"`},
		{text, `{"prompt": [300]}`, 400, "token 300"},
		{text, `{"prompt": "` + long + `", "stream": true}`, 400, "the prompt has 400 tokens"},
		{text, `{"prompt": "` + long + long + long + `"}`, 413, "1000 bytes"},
		{text, `{"prompt": "a", "prompt": "b"}`, 400, "JSON object"},
		{text, `{"prompt": "a", "logprobs": 1}`, 400, "logprobs is not supported"},
		{text, `{"prompt": "a", "max_tokens": 0}`, 400, "max_tokens must be from 1"},
		{text, `{"prompt": "a", "temperature": "hot"}`, 400, "temperature must be a number"},
		{text, `{"prompt": "a", "stop": [""]}`, 400, "Stop"},
		{text, `{"prompt": "a", "model": "other"}`, 404, "org/tiny"},
		{text, `[`, 400, "JSON object"},
		{text, `null`, 400, `"param":"prompt"`},
		{text, "", 405, "POST"},
		{"/v2", "", 404, "no route"},
		{chat, hello + `, "response_format": {"type": "text"}, "tools": []}`, 200, `"role":"assistant"`},
		{chat, hello + `, "n": 2}`, 400, "n is supported only as 1"},
		{chat, hello + `, "Temperature": 1}`, 400, "Temperature is not supported"},
		{chat, hello + `, "max_completion_tokens": 3}`, 400, "cannot be given with"},
		{chat, hello + `, "stream_options": {"include_usage": true}}`, 400, "without stream"},
		{chat, `{"messages": [{"role": "tool", "content": "x"}]}`, 400, "messages[0].role"},
		{chat, `{"messages": [{"role": "user", "content": "x", "name": "y"}]}`, 400, "messages[0].name"},
		{chat, `{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}`, 400, "messages[0].content"},
		{chat, `{"messages": []}`, 400, "must have a message"},
		{embed, `{"input": ["a", "` + long + `"]}`, 400, "text 2 has 402 tokens"},
		{embed, `{"input": "` + long + `", "truncate": true}`, 200, `"prompt_tokens":320`},
		{embed, `{"input": [1, 2]}`, 400, "array of strings"},
		{embed, `{"input": ["a", null]}`, 400, "array of strings"},
		{embed, `{"input": "a", "dimensions": 65}`, 400, "the model's 64"},
		{rerank, `{"documents": ["a"]}`, 400, `"param":"query"`},
		{rerank, `{"query": "a", "documents": [{}]}`, 400, `"param":"documents"`},
	} {
		h := decoder
		if c.path == embed || c.path == rerank {
			h = encoder
		}
		for _, known := range []bool{true, false} {
			r := local(c.path, c.body)
			if !known {
				r.ContentLength = -1
			}
			if w := answer(h, r); w.Code != c.status || !strings.Contains(w.Body.String(), c.want) {
				t.Errorf("%s %.100s: got %d %.300s, want %d with %s", c.path, c.body, w.Code, w.Body, c.status, c.want)
			}
		}
	}
}

func TestRerankAndBase64(t *testing.T) {
	model := load(t, "cpu", bert)
	h := handle(t, model)
	scores, err := model.Score(t.Context(), [][2]string{{"q", "one"}, {"q", "two"}, {"q", "three"}})
	check(t, err)
	order := []int{0, 1, 2}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	for _, documents := range []string{`"one", "two", "three"`, `{"text": "one"}, {"text": "two"}, {"text": "three"}`} {
		body := `{"query": "q", "top_n": 2, "return_documents": true, "documents": [` + documents + `]}`
		var got struct {
			Results []struct {
				Index    int
				Score    float32 `json:"relevance_score"`
				Document struct{ Text string }
			}
		}
		check(t, json.NewDecoder(answer(h, local("/v1/rerank", body)).Body).Decode(&got))
		if len(got.Results) != 2 {
			t.Fatalf("got %+v", got)
		}
		for i, r := range got.Results {
			if r.Index != order[i] || r.Score != scores[r.Index] ||
				r.Document.Text != []string{"one", "two", "three"}[r.Index] {
				t.Errorf("result %d is %+v, of the scores %v", i, r, scores)
			}
		}
	}

	want, err := model.Embed(t.Context(), []string{"one"})
	check(t, err)
	var got struct{ Data [1]struct{ Embedding []byte } }
	w := answer(h, local("/v1/embeddings", `{"input": "one", "encoding_format": "base64"}`))
	check(t, json.NewDecoder(w.Body).Decode(&got))
	vector := make([]float32, len(want[0]))
	_, err = binary.Decode(got.Data[0].Embedding, binary.LittleEndian, vector)
	if err != nil || !slices.Equal(vector, want[0]) {
		t.Errorf("got %v and %v, want %v", vector, err, want[0])
	}
}

// The requests go straight to the handler: the addresses in them are only text.
func TestWhoMayCall(t *testing.T) {
	model := load(t, "cpu", bert)
	plain, keyed, open := handle(t, model), handle(t, model, serve.Key("s3cret")), handle(t, model, serve.Unguarded())
	header := func(name, value string) func(*http.Request) {
		return func(r *http.Request) { r.Header.Set(name, value) }
	}
	for name, c := range map[string]struct {
		change       func(*http.Request)
		plain, keyed int
	}{
		"a local program":     {func(*http.Request) {}, 200, 401},
		"over IPv6":           {func(r *http.Request) { r.Host, r.RemoteAddr = "[::1]:8080", "[::1]:5000" }, 200, 401},
		"its own page":        {header("Origin", "http://localhost:8080"), 200, 401},
		"another site's page": {header("Origin", "https://site.example"), 403, 403},
		"a page of no site":   {header("Origin", "null"), 403, 403},
		"another port's page": {header("Sec-Fetch-Site", "same-site"), 403, 403},
		"another name":        {func(r *http.Request) { r.Host = "site.example:8080" }, 403, 401},
		"another machine":     {func(r *http.Request) { r.RemoteAddr = "192.0.2.1:5000" }, 403, 401},
		"a wrong key":         {header("Authorization", "Bearer s3cre"), 200, 401},
		"health":              {func(r *http.Request) { r.URL.Path = "/health" }, 200, 200},
		"metrics":             {func(r *http.Request) { r.URL.Path = "/metrics" }, 200, 401},
		"another machine with the key": {func(r *http.Request) {
			r.Host, r.RemoteAddr = "models.example", "192.0.2.1:5000"
			r.Header.Set("Authorization", "Bearer s3cret")
		}, 403, 200},
	} {
		r := local("/v1/models", "")
		c.change(r)
		got := [3]int{answer(plain, r).Code, answer(keyed, r).Code, answer(open, r).Code}
		if want := [3]int{c.plain, c.keyed, 200}; got != want {
			t.Errorf("%s: with no key, a key and no guard the statuses are %v, want %v", name, got, want)
		}
	}
}

func FuzzBodies(f *testing.F) {
	paths := []string{"/v1/completions", "/v1/chat/completions", "/v1/embeddings", "/v1/rerank"}
	decoder, encoder := handle(f, load(f, "cpu", llama)), handle(f, load(f, "cpu", bert))
	f.Add(uint8(0), `{"prompt": [[1]], "stop": "a", "top_k": 3, "top_p": 0, "seed": -1, "repetition_penalty": 2}`)
	f.Add(uint8(1), `{"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}], "max_tokens": 3}`)
	f.Add(uint8(2), `{"input": ["a", ""], "dimensions": 2}`)
	f.Add(uint8(3), `{"query": "a", "documents": [{"text": "b"}], "top_n": 1}`)
	f.Fuzz(func(t *testing.T, route uint8, body string) {
		w := answer([]http.Handler{decoder, encoder}[route%4/2], local(paths[route%4], body))
		text, _ := io.ReadAll(w.Body)
		if w.Code >= 500 || !json.Valid(text) && !strings.HasSuffix(string(text), "data: [DONE]\n\n") {
			t.Errorf("the answer is %d %s", w.Code, text)
		}
	})
}
