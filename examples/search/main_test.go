package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/hubtest"
)

func TestSearch(t *testing.T) {
	for _, repo := range []string{"sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"} {
		hubtest.Model(t, repo, func(func(string) bool) []string { return []string{"model.safetensors"} })
	}
	const answer = "Stoneware is fired at about 1,250 degrees."
	x, err := newIndex(t.Context(), enginetest.Open(t, "cpu"), "The bus leaves at nine.\r\n"+answer+"\n\nCats sleep.\n")
	if err != nil {
		t.Fatal(err)
	}
	w := httptest.NewRecorder()
	x.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/search?q=how+hot+is+a+pottery+kiln", nil))
	var hits []hit
	if err := json.Unmarshal(w.Body.Bytes(), &hits); err != nil || len(hits) != 3 || hits[0].Text != answer {
		t.Errorf("got %s (%v), want three lines with %q first", w.Body, err, answer)
	}
}
