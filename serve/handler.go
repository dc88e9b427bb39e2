package serve

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/kiln/kiln/internal/optset"
	"github.com/kiln/kiln/pretrained"
)

// An Option configures a handler.
type Option optset.Option[handler]

// Key makes every route but /health need the header "Authorization: Bearer key". Callers may then be anywhere.
func Key(key string) Option {
	plain := key != "" && !strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' })
	invalid := optset.Require(plain, "a key must be ASCII with no spaces, and not empty")
	return optset.New[Option]("Key", invalid, func(h *handler) { h.key = key })
}

// Unguarded answers any caller and any page with no key, for a server of yours that does its own checks.
func Unguarded() Option {
	return optset.New[Option]("Unguarded", nil, func(h *handler) { h.unguarded = true })
}

// Name sets what callers call the model. The default is the name that it was loaded by.
func Name(name string) Option {
	return optset.New[Option]("Name", optset.Require(name != "", "it is empty"), func(h *handler) { h.name = name })
}

// Queue sets how many requests may be running or waiting. More get status 429. The default is 256.
func Queue(n int) Option {
	return optset.New[Option]("Queue", optset.Positive(n), func(h *handler) { h.queue = make(chan struct{}, n) })
}

// MaxBody sets the most bytes in a request's body. More get status 413. The default is 4 MiB.
func MaxBody(bytes int) Option {
	return optset.New[Option]("MaxBody", optset.Positive(bytes), func(h *handler) { h.maxBody = bytes })
}

// Logger sets where failures of the server's own are reported. The default is slog's.
func Logger(l *slog.Logger) Option {
	return optset.New[Option]("Logger", optset.NotNil(l != nil), func(h *handler) { h.log = l })
}

type handler struct {
	model      *pretrained.Model // or else
	recognizer *pretrained.Recognizer
	name, key  string
	unguarded  bool
	queue      chan struct{}
	maxBody    int
	log        *slog.Logger
	started    time.Time
	metrics    *metrics
	routes     map[string]route
}

type route struct {
	method string
	answer func(w *response, r *http.Request) error
}

// patience is how long a caller may take to send a body, or to accept a part of an answer.
const patience = time.Minute

// New returns a handler for a model, which stays the caller's to close. Unless it has a [Key] or is [Unguarded], it
// answers only this machine's own programs, at a loopback address or "localhost".
func New(model *pretrained.Model, opts ...Option) (http.Handler, error) {
	if model == nil {
		return nil, errors.New("the model is nil")
	}
	h := &handler{model: model, name: model.Name(), queue: make(chan struct{}, 256), maxBody: 4 << 20}
	if err := h.configure("New", opts); err != nil {
		return nil, err
	}
	maps.Copy(h.routes, map[string]route{
		"/v1/chat/completions": h.queued(h.chat), "/v1/completions": h.queued(h.complete),
		"/v1/embeddings": h.queued(h.embed), "/v1/rerank": h.queued(h.rerank),
	})
	return h, nil
}

// configure applies the options, and adds the routes that every model has.
func (h *handler) configure(function string, opts []Option) error {
	h.log, h.started = slog.Default(), time.Now()
	if err := optset.Apply(h, function, opts, "Key", "Unguarded", "Name", "Queue", "MaxBody", "Logger"); err != nil {
		return err
	}
	if h.unguarded && h.key != "" {
		return errors.New("a handler cannot both have a Key and be Unguarded")
	}
	h.metrics = newMetrics(func() int { return len(h.queue) })
	h.routes = map[string]route{
		"/v1/models": {http.MethodGet, h.listModels}, "/v1/models/": {http.MethodGet, h.describeModel},
		"/health":  {http.MethodGet, health},
		"/metrics": {http.MethodGet, h.metrics.serve},
	}
	return nil
}

func (h *handler) ServeHTTP(writer http.ResponseWriter, r *http.Request) {
	w, path := &response{ResponseWriter: writer, began: time.Now()}, r.URL.Path
	if strings.HasPrefix(path, "/v1/models/") {
		path = "/v1/models/"
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	route, known := h.routes[path]
	err := h.guard(r)
	switch {
	case err != nil:
	case !known:
		err = refuse(http.StatusNotFound, "", "there is no route %.100s", path)
	case r.Method != route.method && (r.Method != http.MethodHead || route.method != http.MethodGet):
		w.Header().Set("Allow", route.method)
		err = refuse(http.StatusMethodNotAllowed, "", "%s takes only %s", path, route.method)
	default:
		err = route.answer(w, r)
	}
	if !known {
		path = "other"
	}
	status := http.StatusOK
	if err != nil {
		status = h.fail(w, r, err)
	}
	h.metrics.answered(path, status, time.Since(w.began))
}

// queuedBody makes a route that takes a place in the queue, and a body.
func (h *handler) queuedBody(answer func(w *response, r *http.Request, body []byte) error) route {
	return route{http.MethodPost, func(w *response, r *http.Request) error {
		tooLarge := refuse(http.StatusRequestEntityTooLarge, "", "the body is over the limit of %d bytes", h.maxBody)
		if r.ContentLength > int64(h.maxBody) {
			return tooLarge
		}
		select {
		case h.queue <- struct{}{}:
			defer func() { <-h.queue }()
		default:
			w.Header().Set("Retry-After", "1")
			return refuse(http.StatusTooManyRequests, "", "the queue of %d requests is full", cap(h.queue))
		}
		control := http.NewResponseController(w.ResponseWriter)
		_ = control.SetReadDeadline(time.Now().Add(patience)) // not every writer has deadlines
		body, err := io.ReadAll(http.MaxBytesReader(w.ResponseWriter, r.Body, int64(h.maxBody)))
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			return tooLarge
		} else if err != nil {
			return badRequest("", "reading the body: %v", err)
		}
		_ = control.SetReadDeadline(time.Time{})
		return answer(w, r, body)
	}}
}

// queued is queuedBody for a JSON object that is for this model.
func (h *handler) queued(answer func(ctx context.Context, w *response, p *params) error) route {
	return h.queuedBody(func(w *response, r *http.Request, body []byte) error {
		p, err := parseParams(body, "")
		if err != nil {
			return err
		}
		optional[string](p, "user") // it only labels the caller
		if name := optional[string](p, "model"); name != nil && *name != "" && *name != h.name {
			return h.unknownModel(*name)
		}
		return answer(r.Context(), w, p)
	})
}

func health(w *response, _ *http.Request) error { return w.json(object{"status": "ok"}) }

func (h *handler) unknownModel(name string) error {
	return refuse(http.StatusNotFound, "model", "there is no model %.100q here, only %q", name, h.name)
}

func (h *handler) description() object {
	return object{"id": h.name, "object": "model", "created": h.started.Unix(), "owned_by": "kiln"}
}

func (h *handler) listModels(w *response, _ *http.Request) error {
	return w.json(object{"object": "list", "data": []object{h.description()}})
}

func (h *handler) describeModel(w *response, r *http.Request) error {
	if name := strings.TrimPrefix(r.URL.Path, "/v1/models/"); name != h.name {
		return h.unknownModel(name)
	}
	return w.json(h.description())
}

// refusal is an error of the caller's.
type refusal struct {
	status         int
	param, message string
}

func (r *refusal) Error() string { return r.message }

func refuse(status int, param, format string, args ...any) error {
	return &refusal{status, param, fmt.Sprintf(format, args...)}
}

func badRequest(param, format string, args ...any) error {
	return refuse(http.StatusBadRequest, param, format, args...)
}

// statusLeft is nginx's status for a caller that has left. It is counted, and never sent.
const statusLeft = 499

// fail answers with an error, as an event if the answer is a stream that has begun, and returns its status.
func (h *handler) fail(w *response, r *http.Request, err error) (status int) {
	cause, kind := &refusal{status: http.StatusInternalServerError, message: err.Error()}, "invalid_request_error"
	switch {
	case errors.As(err, &cause):
	case r.Context().Err() != nil || w.broken:
		cause.status = http.StatusServiceUnavailable // for a caller that is still there, as after a server's timeout
		status = statusLeft
	case errors.Is(err, pretrained.ErrInput):
		cause.status = http.StatusBadRequest
	default:
		kind = "server_error"
		h.log.Error("a request failed", "route", r.URL.Path, "error", err)
	}
	details := object{"message": cause.message, "type": kind, "param": nil, "code": codes[cause.status]}
	if cause.param != "" {
		details["param"] = cause.param
	}
	if w.streaming {
		_ = w.event(object{"error": details}) // nobody is left to tell
		return cmp.Or(status, cause.status)
	}
	if cause.status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(cause.status)
	_ = w.json(object{"error": details})
	return cmp.Or(status, cause.status)
}

var codes = map[int]any{http.StatusUnauthorized: "invalid_api_key", http.StatusTooManyRequests: "rate_limit_exceeded"}

type object = map[string]any

// response is an answer on its way: one JSON value, or a stream of them.
type response struct {
	http.ResponseWriter
	began             time.Time
	streaming, broken bool
}

func (w *response) json(value any) error {
	w.Header().Set("Content-Type", "application/json")
	return w.encode("%s\n", value)
}

// event sends a server-sent event at once.
func (w *response) event(value any) error {
	if !w.streaming {
		w.streaming = true
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Cache-Control", "no-cache")
	}
	err := w.encode("data: %s\n\n", value)
	_ = http.NewResponseController(w.ResponseWriter).Flush() // a failure shows at the next write
	return err
}

func (w *response) encode(format string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return w.printf(format, text)
}

func (w *response) printf(format string, args ...any) error {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(patience))
	_, err := fmt.Fprintf(w, format, args...)
	w.broken = err != nil
	return err
}
