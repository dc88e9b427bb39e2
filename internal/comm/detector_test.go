package comm

import (
	"strings"
	"testing"
	"time"
)

func wantText(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}

func TestJudge(t *testing.T) {
	const ticks, never = 10, 100
	steady := func(heartbeats ...heartbeat) func(int64) []heartbeat {
		return func(int64) []heartbeat { return heartbeats }
	}
	for name, c := range map[string]struct {
		heartbeats func(beat int64) []heartbeat // of three ranks; any that are left out are silent
		beats      int64
		want       string
	}{
		"idle": {steady(heartbeat{Begun: 3}, heartbeat{Begun: 3}, heartbeat{Begun: 3}), never, ""},
		"slow": {
			func(b int64) []heartbeat { return []heartbeat{{Begun: b/9 + 8}, {Begun: b / 9}, {Begun: b/9 + 1}} }, never,
			"",
		},
		"silent": {steady(heartbeat{Begun: 4}, heartbeat{Begun: 4}), ticks, "rank 2 has been silent"},
		"stuck": {
			steady(heartbeat{Begun: 9}, heartbeat{Begun: 5, Stalled: true}, heartbeat{Begun: 4}), ticks + 1,
			"rank 2 is stuck",
		},
		"network": {
			steady(heartbeat{Begun: 5, Stalled: true}, heartbeat{Begun: 5}, heartbeat{Begun: 5}), 1,
			"the network is stuck",
		},
		"its GPU": {
			steady(heartbeat{Begun: 5}, heartbeat{Begun: 5}, heartbeat{Begun: 5, Stalled: true}), 1,
			"rank 2 has waited",
		},
		"left": {steady(heartbeat{Begun: 5}, heartbeat{Begun: 4, Left: true}, heartbeat{Begun: 4}), 1, "rank 1 left"},
		"stays": {
			steady(heartbeat{Begun: 4, Left: true}, heartbeat{Begun: 4}, heartbeat{Begun: 4, Left: true}), ticks + 1,
			"rank 1 is stuck",
		},
	} {
		j, beats := newFailureDetector(3, time.Second, true), int64(0)
		var err error
		for ; beats < never && err == nil; beats++ {
			for rank, p := range c.heartbeats(beats) {
				j.record(rank, p)
			}
			_, err = j.tick()
		}
		if beats != c.beats || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: after %d beats: %v; want %q after %d", name, beats, err, c.want, c.beats)
		}
	}
}
