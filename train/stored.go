package train

import (
	"errors"
	"slices"
	"strconv"
	"time"
)

// These types are the JSON of a checkpoint of [Fit], and so part of its format. Workers tell each other their totals
// in the same form.

// number is a float that JSON holds exactly, also when it is not finite.
type number float64

// MarshalText implements [encoding.TextMarshaler].
func (n number) MarshalText() ([]byte, error) {
	return strconv.AppendFloat(nil, float64(n), 'g', -1, 64), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (n *number) UnmarshalText(text []byte) error {
	x, err := strconv.ParseFloat(string(text), 64)
	*n = number(x)
	return err
}

type storedFit struct {
	Reports   []storedReport `json:"reports"`
	BestLoss  number         `json:"best_loss"`
	SinceBest int            `json:"since_best"`
	Halving   bool           `json:"halving"` // it has begun
	Stopped   bool           `json:"stopped"` // by the schedule or a hook
	Sharing   sharingKind    `json:"sharing"`
	Workers   []storedPass   `json:"workers"`

	// Partial says that the next epoch is under way, which began at Rate and has taken Elapsed.
	Partial bool          `json:"partial"`
	Rate    number        `json:"rate"`
	Elapsed time.Duration `json:"elapsed"`
}

// storedPass is a worker's place in a training pass.
type storedPass struct {
	Position int64       `json:"position"`
	Sums     []storedSum `json:"sums"` // the examples, and then each metric; none if it has had no batch
}

// merge returns the place of a worker that goes on after another number of them: the same step and, for one worker,
// all their totals.
func merge(passes []storedPass, withTotals bool) (all storedPass) {
	for _, p := range passes {
		all.Position = max(all.Position, p.Position)
		for i := 0; withTotals && i < len(p.Sums); i++ {
			s := p.Sums[i]
			at := slices.IndexFunc(all.Sums, func(other storedSum) bool { return other.Name == s.Name })
			if at < 0 {
				at, all.Sums = len(all.Sums), append(all.Sums, storedSum{s.Name, s.Float, 1, []number{0}})
			}
			for _, x := range s.Values {
				all.Sums[at].Values[0] += x
			}
		}
	}
	return all
}

// storedSum is a [sum]. Its lanes decide how it rounds, so their number is kept between epochs too.
type storedSum struct {
	Name   string   `json:"name"`
	Float  bool     `json:"float"`
	Lanes  int      `json:"lanes"`
	Values []number `json:"values,omitempty"`
}

func (s storedSum) check() error {
	if s.Lanes < 1 || s.Lanes > maxLanes || s.Values != nil && len(s.Values) != s.Lanes {
		return errors.New("its totals make no sense")
	}
	return nil
}

type storedReport struct {
	Rate       number        `json:"rate"`
	Training   storedTotals  `json:"training"`
	Validation storedTotals  `json:"validation"`
	Elapsed    time.Duration `json:"elapsed"`
	Best       bool          `json:"best"`
	Last       bool          `json:"last"`
}

func (r Report) stored() storedReport {
	return storedReport{number(r.Rate), r.Training.stored(), r.Validation.stored(), r.Elapsed, r.Best, r.Last}
}

func (s storedReport) report(epoch int) Report {
	return Report{epoch, float64(s.Rate), addTotals(s.Training), addTotals(s.Validation), s.Elapsed, s.Best, s.Last}
}

type storedTotals struct {
	Examples int64          `json:"examples"`
	Metrics  []storedMetric `json:"metrics"`
}

type storedMetric struct {
	Name string `json:"name"`
	Sum  number `json:"sum"`
}

func (t Totals) stored() storedTotals {
	s := storedTotals{Examples: t.examples}
	for i, name := range t.names {
		s.Metrics = append(s.Metrics, storedMetric{name, number(t.sums[i])})
	}
	return s
}
