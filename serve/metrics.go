package serve

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

type metrics struct {
	page          http.Handler
	requests      *prometheus.CounterVec
	duration      *prometheus.HistogramVec
	firstToken    prometheus.Histogram
	input, output prometheus.Counter
}

func newMetrics(queued func() int) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector())
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with, seconds := promauto.With(registry), prometheus.ExponentialBuckets(0.005, 2, 16)
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "kiln_queued_requests", Help: "Requests that are running or waiting."},
		func() float64 { return float64(queued()) })
	return &metrics{
		page: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		requests: with.NewCounterVec(prometheus.CounterOpts{
			Name: "kiln_requests_total", Help: "Requests that have ended. Code 499 is a caller that left.",
		}, []string{"route", "code"}),
		duration: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "kiln_request_seconds", Help: "Time to the end of an answer.", Buckets: seconds,
		}, []string{"route"}),
		firstToken: with.NewHistogram(prometheus.HistogramOpts{
			Name: "kiln_first_token_seconds", Help: "Time to the first generated token.", Buckets: seconds,
		}),
		input:  with.NewCounter(prometheus.CounterOpts{Name: "kiln_input_tokens_total", Help: "Tokens read."}),
		output: with.NewCounter(prometheus.CounterOpts{Name: "kiln_output_tokens_total", Help: "Tokens generated."}),
	}
}

func (m *metrics) answered(route string, status int, took time.Duration) {
	m.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
	m.duration.WithLabelValues(route).Observe(took.Seconds())
}

func (m *metrics) serve(w *response, r *http.Request) error {
	m.page.ServeHTTP(w, r)
	return nil
}
