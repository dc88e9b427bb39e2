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

func (j *failureDetector) record(rank int, p heartbeat) {
	if j.position(p) != j.position(j.heartbeats[rank]) {
		j.behind[rank] = 0
	}
	j.heartbeats[rank], j.silent[rank] = p, 0
}

func (j *failureDetector) position(p heartbeat) int64 {
	if p.Left && j.waitsToClose {
		return p.Begun + 1
	}
	return p.Begun
}

// tick moves on by one heartbeat interval. If it returns a failure, it also returns the rank at fault.
func (j *failureDetector) tick() (int, error) {
	ticks := int(j.timeout / heartbeatInterval)
	first, last := 0, 0
	for rank, p := range j.heartbeats {
		if j.position(p) > j.position(j.heartbeats[first]) {
			first = rank
		}
		if gap := j.position(p) - j.position(j.heartbeats[last]); gap < 0 ||
			gap == 0 && p.Stalled && !j.heartbeats[last].Stalled {
			last = rank
		}
	}
	front := j.position(j.heartbeats[first])
	for rank, p := range j.heartbeats {
		j.silent[rank]++
		if j.silent[rank] >= ticks {
			return rank, silentError(rank, j.timeout)
		}
		j.behind[rank]++
		if j.position(p) == front {
			j.behind[rank] = 0
		}
	}
	if rank, err := j.leftEarly(); err != nil {
		return rank, err
	}
	switch p := j.heartbeats[last]; {
	case p.Stalled:
		return last,
			Failf("rank %d has waited %v for a collective that every rank has begun: a GPU or the network is stuck",
				last, j.timeout)
	case j.behind[last] > ticks:
		return last, Failf("rank %d is stuck: it is alive, but has kept rank %d waiting for %v", last, first, j.timeout)
	}
	return 0, nil
}

// leftEarly finds a rank that has left before a collective which another has begun.
func (j *failureDetector) leftEarly() (int, error) {
	most := 0
	for rank, p := range j.heartbeats {
		if p.Begun > j.heartbeats[most].Begun {
			most = rank
		}
	}
	for rank, p := range j.heartbeats {
		if p.Left && p.Begun < j.heartbeats[most].Begun {
			return rank, Failf("rank %d left the job while rank %d still needed it", rank, most)
		}
	}
	return 0, nil
}

func (j *failureDetector) allLeft() bool {
	return !slices.ContainsFunc(j.heartbeats, func(p heartbeat) bool { return !p.Left })
}

func silentError(rank int, timeout time.Duration) error {
	return Failf("rank %d has been silent for %v: it is stopped, or its host cannot be reached", rank, timeout)
}
