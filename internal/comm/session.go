package comm

import (
	"context"
	"errors"
	"time"
)

// session is a rank's connection to the hub.
type session struct {
	conn   *connection
	roster chan []member
	id     chan []byte
	leaves chan struct{}
	ended  chan struct{}
}

// startSession sends heartbeats to the hub, and handles its messages, until the job ends.
func (w *Worker) startSession(conn *connection, hub *hub, self member) {
	s := &session{conn, make(chan []member, 1), make(chan []byte, 1), make(chan struct{}, 1), make(chan struct{})}
	w.session = s
	conn.send(message{Hello: &self})
	go func() {
		defer close(s.ended)
		defer conn.close()
		s.run(w)
		if hub != nil { // it may still be telling the others
			select {
			case <-hub.done:
			case <-time.After(closeTimeout):
				hub.stop()
			}
		}
	}()
}

func (s *session) run(w *Worker) {
	heard, ticker := s.receiveAll(), time.NewTicker(heartbeatInterval)
	defer ticker.Stop()
	gone := Failf("rank 0 is gone: it died, or exited without closing its group")
	for silent := time.Duration(0); ; {
		select {
		case m, open := <-heard:
			silent = 0
			switch {
			case !open:
				w.fail(gone)
				return
			case m.Failure != "":
				w.fail(Failure{errors.New(m.Failure)})
				return
			case m.Done:
				return
			case m.Roster != nil:
				gone = goneError(0, m.Roster[0].PID, m.Roster[0].Host)
				s.roster <- m.Roster
			case m.ID != nil:
				s.id <- m.ID
			}
		case <-ticker.C:
			silent += heartbeatInterval
			if silent >= w.timeout {
				w.fail(silentError(0, w.timeout))
			}
			s.conn.send(message{Heartbeat: new(w.heartbeat())})
		case <-s.leaves:
			s.conn.send(message{Heartbeat: new(w.heartbeat())})
		case <-w.job.Done():
			s.conn.send(message{Failure: w.Err().Error()})
			s.awaitHubFailure(heard)
			return
		}
	}
}

// awaitHubFailure keeps the connection open until the hub has announced a failure: closing it sooner could discard the
// one just sent.
func (s *session) awaitHubFailure(heard <-chan message) {
	for limit := time.After(closeTimeout / 2); ; {
		select {
		case m, open := <-heard:
			if !open || m.Failure != "" {
				return
			}
		case <-limit:
			return
		}
	}
}

func (s *session) receiveAll() <-chan message {
	heard := make(chan message)
	go func() {
		defer close(heard)
		for m, err := s.conn.receive(); err == nil; m, err = s.conn.receive() {
			select {
			case heard <- m:
			case <-s.ended:
				return
			}
		}
	}()
	return heard
}

// flush returns when the job's failure has been passed on.
func (s *session) flush() { <-s.ended }

// leave returns when every rank has left, or the job has failed.
func (s *session) leave() {
	s.leaves <- struct{}{}
	<-s.ended
}

// receive waits for something from the hub.
func receive[T any](ctx context.Context, from <-chan T) (value T, err error) {
	select {
	case value = <-from:
	case <-ctx.Done():
		err = ctx.Err()
	}
	return value, err
}
