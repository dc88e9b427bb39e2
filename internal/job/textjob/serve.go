package textjob

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/speech"
	"github.com/kiln/kiln/pretrained"
	"github.com/kiln/kiln/serve"
)

// Serve is kiln serve.
type Serve struct {
	Model       modelFlags `embed:""`
	Listen      string     `default:"127.0.0.1:8080" placeholder:"ADDR" help:"${text_listen}"`
	Key         *string    `env:"KILN_API_KEY" placeholder:"KEY" help:"What callers must send as a bearer token."`
	Name        string     `placeholder:"NAME" help:"What callers call the model (default: --network)."`
	Queue       *int       `min:"1" placeholder:"N" help:"${text_queue}"`
	MaxBody     *int       `min:"1" max:"1024" placeholder:"MIB" help:"${text_body}"`
	MaxBatch    *int       `min:"1" max:"4096" placeholder:"N" help:"${text_batch}"`
	CacheTokens *int       `min:"1" placeholder:"N" help:"${text_cache}"`
}

// Help gives the long description.
func (*Serve) Help() string {
	return `It answers OpenAI's /v1/chat/completions, /v1/completions, /v1/embeddings and /v1/models, and also ` +
		`/v1/rerank, /health and /metrics; or, with a model of speech, /v1/audio/transcriptions. On SIGTERM it ` +
		`finishes the requests that it has, and exits.

Example:

  kiln serve --network HuggingFaceTB/SmolLM2-135M-Instruct`
}

// Run runs the command.
func (c *Serve) Run(ctx context.Context, con *job.Console) error {
	address, err := net.ResolveTCPAddr("tcp", c.Listen)
	if err != nil {
		return job.Usagef("--listen must be HOST:PORT, such as 127.0.0.1:8080: %v", err)
	}
	opts := []serve.Option{serve.Logger(con.Log)}
	if c.Queue != nil {
		opts = append(opts, serve.Queue(*c.Queue))
	}
	if c.MaxBody != nil {
		opts = append(opts, serve.MaxBody(*c.MaxBody<<20))
	}
	switch {
	case c.Key != nil && *c.Key == "":
		return job.Usagef("--key, or KILN_API_KEY, must not be empty")
	case c.Key != nil:
		opts = append(opts, serve.Key(*c.Key))
	case !address.IP.IsLoopback():
		return job.Usagef("other machines can reach %s, so it needs a key: set KILN_API_KEY, or give --key", c.Listen)
	}
	if c.Name != "" {
		opts = append(opts, serve.Name(c.Name))
	}
	listener, err := net.ListenTCP("tcp", address) // before a long download
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer listener.Close()
	if isSpeech(ctx, c.Model.Network) {
		return c.transcribe(ctx, con, listener, opts)
	}
	var sizes []pretrained.Option
	addOption(&sizes, c.MaxBatch, pretrained.MaxBatch)
	addOption(&sizes, c.CacheTokens, pretrained.CacheTokens)
	return c.Model.Weights.withModel(ctx, c.Model.request(con), func(model *pretrained.Model) error {
		handler, err := serve.New(model, opts...)
		if err != nil {
			return err
		}
		con.Printf("%v\nlistening on http://%v", model, listener.Addr())
		return serveUntilDone(ctx, con, listener, handler)
	}, sizes...)
}

// isSpeech is false if the hub cannot say, and loading then reports the cause.
func isSpeech(ctx context.Context, network string) bool {
	onHub, _ := speech.IsOnHub(ctx, network) // which takes a folder too
	return onHub
}

func (c *Serve) transcribe(ctx context.Context, con *job.Console, listener net.Listener, opts []serve.Option) error {
	if c.MaxBatch != nil || c.CacheTokens != nil {
		return job.Usagef("--max-batch and --cache-tokens are for models that generate text")
	}
	eng, err := c.Model.Engine.Open(con, kiln.TF32)
	if err != nil {
		return err
	}
	defer eng.Close()
	loading := []pretrained.Option{pretrained.Logger(con.Log), pretrained.Compile(c.Model.Engine.Compile()...)}
	if c.Model.Weights.Quantize != nil {
		loading = append(loading, pretrained.Quantize(c.Model.Weights.bits()))
	}
	model, err := pretrained.LoadRecognizer(ctx, eng, c.Model.Network, loading...)
	if err != nil {
		return err
	}
	defer model.Close()
	handler, err := serve.NewTranscriber(model, opts...)
	if err != nil {
		return err
	}
	con.Printf("listening on http://%v", listener.Addr())
	return serveUntilDone(ctx, con, listener, handler)
}

func serveUntilDone(ctx context.Context, con *job.Console, listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler: handler, ReadTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(con.Log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		con.Printf("finishing the requests that are under way; a second signal ends them")
		return server.Shutdown(context.WithoutCancel(ctx))
	}
}
