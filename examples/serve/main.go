// Serve answers HTTP requests from one model, on as many goroutines as net/http starts. Texts are padded to a few
// lengths, all compiled before the first request, so no request waits for the compiler.
//
// The model maps a text to a vector of length 1. Without -weights, its weights are random.
//
//	go run ./examples/serve [-port 8080] [-weights FILE] [-device cpu]
//	curl -d 'some text' http://127.0.0.1:8080/embed
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

const width, longest = 32, 256

type encoder struct {
	Bytes *nn.Embedding
	Block *nn.TransformerBlock
	Head  nn.Layer
}

func newEncoder() *encoder {
	return &encoder{
		nn.NewEmbedding(256, width), nn.NewTransformerBlock(width, 2, nn.Rotary(10000)), nn.NewLinear(width, 8),
	}
}

// embed maps bytes [T] to a vector. Those past the length are padding, which attention and the mean both leave out.
func (e *encoder) embed(text, length kiln.Tensor) kiln.Tensor {
	given := text.Graph().Arange(kiln.Int32, text.Dim(0)).Less(length)
	x := e.Block.ForwardWith(e.Bytes.Forward(text).Unsqueeze(0), nn.Mask(given)).Squeeze(0)
	v := e.Head.Forward(kiln.Where(given.Unsqueeze(1), x, 0).Sum(0).Div(length))
	return v.Mul(v.Square().Sum().Rsqrt())
}

func newHandler(ctx context.Context, eng *kiln.Engine, model *encoder) (http.Handler, error) {
	program := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{model.embed(in[0], g.Length(0))}
	}, kiln.Bucket{Sizes: []int{16, 64, longest}, Inputs: map[int]int{0: 0}})
	if err := program.Prepare(ctx, kiln.NewArray([]byte{0})); err != nil {
		return nil, err
	}
	embed := func(ctx context.Context, text []byte) ([]float32, error) {
		out, err := program.Run(ctx, kiln.NewArray(text))
		if err != nil {
			return nil, err
		}
		return kiln.Data[float32](out[0])
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /embed", func(w http.ResponseWriter, r *http.Request) {
		text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, longest))
		if err != nil || len(text) == 0 {
			http.Error(w, fmt.Sprintf("the body must be a text of 1 to %d bytes", longest), http.StatusBadRequest)
			return
		}
		vector, err := embed(r.Context(), text)
		if err == nil {
			w.Header().Set("Content-Type", "application/json")
			err = json.NewEncoder(w).Encode(vector)
		}
		if err != nil {
			log.Print(err)
			http.Error(w, "the model failed", http.StatusInternalServerError)
		}
	})
	return mux, nil
}

func main() {
	device := flag.String("device", "auto", "auto, cpu or cuda")
	weights := flag.String("weights", "", "a safetensors file")
	port := flag.Int("port", 8080, "the port to listen on, at 127.0.0.1")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *device, *weights, *port, func(url string) { log.Printf("POST a text to %s", url) })
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// run serves until the context ends, and then lets the requests under way finish.
func run(ctx context.Context, device, weights string, port int, ready func(url string)) error {
	eng, err := kiln.Open(device)
	if err != nil {
		return err
	}
	defer eng.Close()
	model := newEncoder()
	if weights != "" {
		file, err := os.Open(weights)
		if err != nil {
			return err
		}
		if err := errors.Join(eng.Load(file, kiln.Vars(model)), file.Close()); err != nil {
			return err
		}
	}
	handler, err := newHandler(ctx, eng, model)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	server, failed := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second}, make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	ready(fmt.Sprintf("http://%v/embed", listener.Addr()))
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.WithoutCancel(ctx))
	}
}
