package textjob

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/pretrained"
	"github.com/kiln/kiln/serve"
)

// Serve is kiln serve.
type Serve struct {
	Model       modelFlags `embed:""`
	Listen      string     `default:"127.0.0.1:8080" placeholder:"ADDR" help:"${text_listen}"`
	Key         *string    `env:"KILN_API_KEY" placeholder:"KEY" help:"What callers must send as a bearer token."`
	Name        string     `placeholder:"NAME" help:"What callers call the model (default: --network)."`
	Queue       int        `min:"1" default:"256" help:"Requests that may be running or waiting. More get status 429."`
	MaxBody     int        `min:"1" max:"1024" default:"4" help:"The largest body, in MiB. More gets status 413."`
	MaxBatch    *int       `min:"1" max:"4096" placeholder:"N" help:"${text_batch}"`
	CacheTokens *int       `min:"1" placeholder:"N" help:"${text_cache}"`
}

// Help gives the long description.
func (*Serve) Help() string {
	return `It answers OpenAI's /v1/chat/completions, /v1/completions, /v1/embeddings and /v1/models, and also ` +
		`/v1/rerank, /health and /metrics. On SIGTERM it finishes the requests that it has, and exits.

Example:

  kiln serve --network HuggingFaceTB/SmolLM2-135M-Instruct`
}

// Run runs the command.
func (c *Serve) Run(ctx context.Context, con *job.Console) error {
	address, err := net.ResolveTCPAddr("tcp", c.Listen)
	if err != nil {
		return job.Usagef("--listen must be HOST:PORT, such as 127.0.0.1:8080: %v", err)
	}
	opts := []serve.Option{serve.Queue(c.Queue), serve.MaxBody(c.MaxBody << 20), serve.Logger(con.Log)}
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
