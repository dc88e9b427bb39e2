package train

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
)

// workerGroup passes small values between the hosts of a run's workers. The zero value is one worker.
type workerGroup struct{ group *dist.Group }

func (t workerGroup) rank() int {
	if t.group == nil {
		return 0
	}
	return t.group.Rank()
}

func (t workerGroup) size() int {
	if t.group == nil {
		return 1
	}
	return t.group.Size()
}

// errOnAllWorkers matches an error that every worker has got at the same point, so that their group is still sound.
var errOnAllWorkers = errors.New("on every worker")

// marked is an error that also matches some others, and reads the same.
type marked struct {
	error
	marks []error
}

func (m marked) Unwrap() []error { return append([]error{m.error}, m.marks...) }

func onAllWorkers(err error, marks ...error) error {
	return marked{err, append(marks, errOnAllWorkers)}
}

// fail aborts the group on an error that only this worker has, so that the others do not wait for it.
func (t workerGroup) fail(err error) {
	if t.size() > 1 && !errors.Is(err, errOnAllWorkers) {
		t.group.Abort(err)
	}
}

func (t workerGroup) agree(ctx context.Context, what string, value any) error {
	if t.size() == 1 {
		return nil
	}
	return t.group.Agree(ctx, what, value)
}

// gatherBytes returns every worker's bytes, by rank.
func (t workerGroup) gatherBytes(ctx context.Context, mine []byte) ([][]byte, error) {
	if t.size() == 1 {
		return [][]byte{mine}, nil
	}
	arrays, err := t.group.AllGather(ctx, kiln.NewArray(mine))
	all := make([][]byte, len(arrays))
	for i := 0; i < len(all) && err == nil; i++ {
		all[i], err = kiln.Data[uint8](arrays[i])
	}
	return all, err
}

// gather returns every worker's value, by rank.
func gather[T any](ctx context.Context, t workerGroup, mine T) ([]T, error) {
	if t.size() == 1 {
		return []T{mine}, nil
	}
	text, err := json.Marshal(mine)
	if err != nil {
		return nil, err
	}
	texts, err := t.gatherBytes(ctx, text)
	all := make([]T, len(texts))
	for i := 0; i < len(all) && err == nil; i++ {
		err = json.Unmarshal(texts[i], &all[i])
	}
	return all, err
}

// onRankZero calls work on rank 0, and gives every worker its result.
func (t workerGroup) onRankZero(ctx context.Context, work func() ([]byte, error)) (result []byte, failure error) {
	if t.rank() == 0 {
		result, failure = work()
	}
	if t.size() == 1 {
		return result, failure
	}
	message := ""
	if failure != nil {
		message = failure.Error()
	}
	messages, err := gather(ctx, t, message)
	switch {
	case failure != nil:
		return nil, onAllWorkers(failure)
	case err != nil:
		return nil, err
	case messages[0] != "":
		return nil, onAllWorkers(fmt.Errorf("rank 0: %s", messages[0]))
	}
	a, err := t.group.Broadcast(ctx, kiln.NewArray(result), 0)
	if err != nil {
		return nil, err
	}
	return kiln.Data[uint8](a)
}

// startTogether checks that the workers are making the same run, and gives them the same start.
func (f *fit) startTogether(ctx context.Context) error {
	if f.workers.size() == 1 {
		return nil
	}
	rate, err := readRate(f.eng, f.task.Optimizer.Rate())
	if err != nil {
		return err
	}
	options := map[string]any{
		"Epochs": f.epochs, "Seed": f.seed, "Validate": f.validation != nil, "EarlyStop": f.patience,
		"Checkpoint": f.checkpoints != nil, "sharing": f.kind, "Summed": f.task.Summed, "rate": number(rate),
		"Shard": f.sharding,
	}
	if f.halving != nil {
		options["Halving"] = []number{number(f.halving.start), number(f.halving.stop)}
	}
	if err := f.workers.agree(ctx, "options", options); err != nil {
		return err
	}
	for _, vars := range []*kiln.VarSet{f.model, f.optimizerState()} {
		if err := f.workers.group.Share(ctx, vars); err != nil {
			return err
		}
	}
	return nil
}
