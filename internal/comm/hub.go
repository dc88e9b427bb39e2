package comm

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
)

// hub runs in rank 0's process. Every rank connects to it, rank 0 too.
type hub struct {
	listener net.Listener
	timeout  time.Duration
	events   chan event
	stop     context.CancelFunc
	done     chan struct{}

	// These belong to the goroutine of run.
	roster   []member
	conns    []*connection // by rank; nil until it has come
	rejected *connection   // of a rank that was not admitted
	absent   int
	detector *failureDetector
}

// event is a message from a rank, or the end of its connection.
type event struct {
	from *connection
	rank int
	message
	err error
}

func startHub(listener net.Listener, secret string, size int, timeout time.Duration) (*hub, error) {
	config, err := credentials(secret)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	ctx, stop := context.WithCancel(context.Background())
	h := &hub{
		listener: listener, timeout: timeout, events: make(chan event), stop: stop, done: make(chan struct{}),
		roster: make([]member, size), conns: make([]*connection, size), absent: size,
		detector: newFailureDetector(size, timeout, true),
	}
	context.AfterFunc(ctx, h.stopListening)
	go h.accept(ctx, config)
	go h.run(ctx)
	return h, nil
}

func (h *hub) stopListening() { _ = h.listener.Close() } // it may be closed already

func (h *hub) accept(ctx context.Context, config *tls.Config) {
	for {
		conn, err := h.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // such as too many open files
			time.Sleep(heartbeatInterval)
			continue
		}
		go h.receiveFrom(ctx, tls.Server(conn, config))
	}
}

// receiveFrom turns a rank's messages into events. A peer that lacks the secret is dropped silently.
func (h *hub) receiveFrom(ctx context.Context, conn *tls.Conn) {
	w, err := handshake(ctx, conn, h.timeout)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, w.close)
	first, err := w.receive()
	if err != nil || first.Hello == nil {
		return
	}
	for e := (event{w, first.Hello.Rank, first, nil}); ; e.message, e.err = w.receive() {
		select {
		case h.events <- e:
		case <-ctx.Done():
			return
		}
		if e.err != nil {
			return
		}
	}
}

func (h *hub) run(ctx context.Context) {
	defer close(h.done)
	defer h.stop()
	ticker := time.NewTicker(heartbeatInterval)
	defer ticker.Stop()
	var err error
	for ticks := h.timeout / heartbeatInterval; err == nil && !h.detector.allLeft(); {
		select {
		case <-ctx.Done():
			return
		case e := <-h.events:
			err = h.handle(e)
		case <-ticker.C:
			h.broadcast(message{})
			if h.absent == 0 {
				_, err = h.detector.tick()
			} else if ticks == 1 {
				err = Failf("%s did not join within %v", h.missing(), h.timeout)
			}
			ticks--
		}
	}
	if err == nil {
		_, err = h.detector.leftEarly()
	}
	last := message{Done: true}
	if err != nil {
		last = message{Failure: err.Error()}
	}
	h.broadcast(last)
	if h.rejected != nil {
		h.rejected.send(last)
	}
	if h.absent > 0 {
		h.notifyLateRanks(last)
	}
}

// notifyLateRanks reports a failure to ranks that were about to join.
func (h *hub) notifyLateRanks(last message) {
	for limit := time.After(closeTimeout / 2); ; {
		select {
		case e := <-h.events:
			if e.Hello != nil {
				e.from.send(last)
			}
		case <-limit:
			return
		}
	}
}

func (h *hub) handle(e event) error {
	switch {
	case e.err != nil:
		m := h.roster[e.rank]
		return goneError(e.rank, m.PID, m.Host)
	case e.Hello != nil:
		return h.admit(e.from, *e.Hello)
	case e.Failure != "":
		return errors.New(e.Failure)
	case e.ID != nil:
		h.broadcast(e.message)
	case e.Heartbeat != nil:
		h.detector.record(e.rank, *e.Heartbeat)
	}
	return nil
}

func goneError(rank, pid int, host string) error {
	return Failf("rank %d (process %d on %s) is gone: it died, or exited without closing its group", rank, pid, host)
}

func (h *hub) admit(w *connection, m member) error {
	h.rejected = w
	switch size := len(h.conns); {
	case m.Version != version:
		return Failf("rank %d on %s runs another version of kiln than rank 0", m.Rank, m.Host)
	case m.Size != size || m.Rank < 0 || m.Rank >= size:
		return Failf("rank %d on %s expects %d ranks, and rank 0 expects %d", m.Rank, m.Host, m.Size, size)
	case h.conns[m.Rank] != nil:
		other := h.roster[m.Rank]
		return Failf("rank %d was started twice: as process %d on %s, and %d on %s",
			m.Rank, other.PID, other.Host, m.PID, m.Host)
	}
	h.rejected, h.conns[m.Rank], h.roster[m.Rank] = nil, w, m
	h.absent--
	if h.absent == 0 {
		h.stopListening()
		h.broadcast(message{Roster: h.roster})
	}
	return nil
}

func (h *hub) broadcast(m message) {
	for _, w := range h.conns {
		if w != nil {
			w.send(m)
		}
	}
}

func (h *hub) missing() string {
	const shown = 8
	var ranks []string
	for rank, w := range h.conns {
		if w == nil && len(ranks) < shown {
			ranks = append(ranks, "rank "+strconv.Itoa(rank))
		}
	}
	if h.absent > shown {
		ranks = append(ranks, fmt.Sprintf("and %d more", h.absent-shown))
	}
	return strings.Join(ranks, ", ")
}
