// Search finds the lines of a file that mean what a query asks. One pretrained model embeds the lines, once, and each
// query. Another reads the nearest few beside the query, and puts them in order.
//
//	go run ./examples/search [-port 8080] [-device cpu] lines.txt
//	curl 'http://127.0.0.1:8080/search?q=how+hot+is+a+kiln'
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/pretrained"
)

const candidates, shown = 20, 5

type index struct {
	embedder, ranker *pretrained.Model
	lines            []string
	vectors          [][]float32 // of length 1, so that a dot product is a cosine
}

func newIndex(ctx context.Context, eng *kiln.Engine, text string) (*index, error) {
	embedder, err := pretrained.Load(ctx, eng, "sentence-transformers/all-MiniLM-L6-v2")
	if err != nil {
		return nil, err
	}
	ranker, err := pretrained.Load(ctx, eng, "cross-encoder/ms-marco-MiniLM-L6-v2")
	if err != nil {
		return nil, err
	}
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	vectors, err := embedder.Embed(ctx, lines)
	return &index{embedder, ranker, lines, vectors}, err
}

type hit struct {
	Text  string  `json:"text"`
	Score float32 `json:"score"`
}

func best(hits []hit, n int) []hit {
	slices.SortStableFunc(hits, func(a, b hit) int { return cmp.Compare(b.Score, a.Score) })
	return hits[:min(n, len(hits))]
}

func (x *index) search(ctx context.Context, query string) ([]hit, error) {
	asked, err := x.embedder.Embed(ctx, []string{query})
	if err != nil {
		return nil, err
	}
	hits := make([]hit, len(x.lines))
	for i, vector := range x.vectors {
		hits[i].Text = x.lines[i]
		for j := range vector {
			hits[i].Score += vector[j] * asked[0][j]
		}
	}
	hits = best(hits, candidates)
	pairs := make([][2]string, len(hits))
	for i, h := range hits {
		pairs[i] = [2]string{query, h.Text}
	}
	scores, err := x.ranker.Score(ctx, pairs)
	for i, score := range scores {
		hits[i].Score = score
	}
	return best(hits, shown), err
}

func (x *index) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	hits, err := x.search(r.Context(), r.FormValue("q"))
	switch {
	case errors.Is(err, pretrained.ErrInput):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case err != nil:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(hits) // it fails only if the caller has left
	}
}

func run(port int, device, path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	eng, err := kiln.Open(device)
	if err != nil {
		return err
	}
	defer eng.Close()
	x, err := newIndex(context.Background(), eng, string(text))
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /search", x)
	server := &http.Server{Addr: fmt.Sprint("127.0.0.1:", port), Handler: mux, ReadTimeout: 10 * time.Second}
	log.Printf("%d lines, at http://%s/search?q=", len(x.lines), server.Addr)
	return server.ListenAndServe()
}

func main() {
	port := flag.Int("port", 8080, "the port to listen on")
	device := flag.String("device", "auto", "auto, cpu or cuda")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("name one file, with a text on each line")
	}
	log.Fatal(run(*port, *device, flag.Arg(0)))
}
