package serve_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/modeltest"
	"github.com/kiln/kiln/pretrained"
	"github.com/kiln/kiln/serve"
)

type object = map[string]any

var (
	bert  = modeltest.Encoders["bert"]
	llama = modeltest.Decoders["llama"]
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func load(tb testing.TB, device string, config modeltest.Config, opts ...pretrained.Option) *pretrained.Model {
	eng := enginetest.Open(tb, device, kiln.Threads(2))
	model, err := pretrained.Load(tb.Context(), eng, modeltest.Write(tb, config), opts...)
	check(tb, err)
	tb.Cleanup(func() { check(tb, model.Close()) })
	return model
}

func handle(tb testing.TB, model *pretrained.Model, opts ...serve.Option) http.Handler {
	handler, err := serve.New(model, append(opts, serve.Name("org/tiny"))...)
	check(tb, err)
	return handler
}

func listen(tb testing.TB, model *pretrained.Model, opts ...serve.Option) *httptest.Server {
	server := httptest.NewServer(handle(tb, model, opts...))
	server.Client().Transport.(*http.Transport).MaxIdleConnsPerHost = 64
	tb.Cleanup(server.Close)
	return server
}

// local returns a request as a program on the server's own machine would send it. It is a POST if it has a body.
func local(path, body string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "http://localhost:8080"+path, strings.NewReader(body))
	if body == "" {
		r.Method = http.MethodGet
	}
	r.RemoteAddr = "127.0.0.1:5000"
	return r
}

func answer(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

// stream calls each with the text of each chunk of a completion, and leaves when that returns false.
func stream(ctx context.Context, server *httptest.Server, params object, each func(text string) bool) error {
	params["stream"] = true
	body, _ := json.Marshal(params)
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/v1/completions", bytes.NewReader(body))
	response, err := server.Client().Do(r)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		var chunk struct{ Choices []struct{ Text string } }
		switch data := strings.TrimPrefix(lines.Text(), "data: "); {
		case data == "":
		case data == "[DONE]":
			_, err := io.Copy(io.Discard, response.Body)
			return err
		case json.Unmarshal([]byte(data), &chunk) != nil || len(chunk.Choices) != 1:
			return fmt.Errorf("status %d: %s", response.StatusCode, data)
		case !each(chunk.Choices[0].Text):
			return nil
		}
	}
	return io.ErrUnexpectedEOF
}

func generated(t *testing.T, m *pretrained.Model, prompt pretrained.Prompt, opts ...pretrained.Option) (text string) {
	for piece, err := range m.Generate(t.Context(), prompt, opts...) {
		check(t, err)
		text += piece.Text
	}
	return text
}
