package comm

import (
	"slices"
	"time"
)

const (
	// heartbeatInterval is the time between heartbeats. Timeouts are counted in these ticks, not read from the clock,
	// so that a job which is suspended as a whole can go on afterwards.
	heartbeatInterval = 100 * time.Millisecond
	// closeTimeout is how long the last messages get to arrive.
	closeTimeout = 2 * time.Second
	// MinTimeout leaves room for several heartbeats.
	MinTimeout = 10 * heartbeatInterval
)

// heartbeat is a rank's regular report to the hub.
type heartbeat struct {
	Begun   int64 // collectives
	Stalled bool  // one wait for a collective, or for its GPU, has outlasted the timeout
	Left    bool
}

// failureDetector decides, from the ranks' heartbeats, whether a job has failed and whose fault that is.
type failureDetector struct {
	timeout      time.Duration
	waitsToClose bool // a rank that has left waits for the others to

	heartbeats []heartbeat
	silent     []int // ticks since each rank was heard
	behind     []int // ticks for which each has kept another waiting, and not moved
}

func newFailureDetector(size int, timeout time.Duration, closing bool) *failureDetector {
	return &failureDetector{timeout, closing, make([]heartbeat, size), make([]int, size), make([]int, size)}
}

func (d *failureDetector) record(rank int, p heartbeat) {
	if d.position(p) != d.position(d.heartbeats[rank]) {
		d.behind[rank] = 0
	}
	d.heartbeats[rank], d.silent[rank] = p, 0
}

func (d *failureDetector) position(p heartbeat) int64 {
	if p.Left && d.waitsToClose {
		return p.Begun + 1
	}
	return p.Begun
}

// tick moves on by one heartbeat interval. If it returns a failure, it also returns the rank at fault.
func (d *failureDetector) tick() (int, error) {
	ticks := int(d.timeout / heartbeatInterval)
	first, last := 0, 0
	for rank, p := range d.heartbeats {
		if d.position(p) > d.position(d.heartbeats[first]) {
			first = rank
		}
		if gap := d.position(p) - d.position(d.heartbeats[last]); gap < 0 ||
			gap == 0 && p.Stalled && !d.heartbeats[last].Stalled {
			last = rank
		}
	}
	front := d.position(d.heartbeats[first])
	for rank, p := range d.heartbeats {
		d.silent[rank]++
		if d.silent[rank] >= ticks {
			return rank, silentError(rank, d.timeout)
		}
		d.behind[rank]++
		if d.position(p) == front {
			d.behind[rank] = 0
		}
	}
	if rank, err := d.leftEarly(); err != nil {
		return rank, err
	}
	switch p := d.heartbeats[last]; {
	case p.Stalled:
		return last,
			Failf("rank %d has waited %v for a collective that every rank has begun: a GPU or the network is stuck",
				last, d.timeout)
	case d.behind[last] > ticks:
		return last, Failf("rank %d is stuck: it is alive, but has kept rank %d waiting for %v", last, first, d.timeout)
	}
	return 0, nil
}

// leftEarly finds a rank that has left before a collective which another has begun.
func (d *failureDetector) leftEarly() (int, error) {
	most := 0
	for rank, p := range d.heartbeats {
		if p.Begun > d.heartbeats[most].Begun {
			most = rank
		}
	}
	for rank, p := range d.heartbeats {
		if p.Left && p.Begun < d.heartbeats[most].Begun {
			return rank, Failf("rank %d left the job while rank %d still needed it", rank, most)
		}
	}
	return 0, nil
}

func (d *failureDetector) allLeft() bool {
	return !slices.ContainsFunc(d.heartbeats, func(p heartbeat) bool { return !p.Left })
}

func silentError(rank int, timeout time.Duration) error {
	return Failf("rank %d has been silent for %v: it is stopped, or its host cannot be reached", rank, timeout)
}
