package train

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
)

// team is the workers of a run, as their hosts talk to each other. The zero team is one worker.
type team struct{ group *dist.Group }

func (t team) rank() int {
	if t.group == nil {
		return 0
	}
	return t.group.Rank()
}

func (t team) size() int {
	if t.group == nil {
		return 1
	}
	return t.group.Size()
}

// errCommon matches an error that every worker has got at the same point, so that their group is still sound.
var errCommon = errors.New("on every worker")

// marked is an error that also matches some others, and reads the same.
type marked struct {
	error
	marks []error
}

func (m marked) Unwrap() []error { return append([]error{m.error}, m.marks...) }

func common(err error, marks ...error) error { return marked{err, append(marks, errCommon)} }

// fail keeps the other workers from waiting for one that has an error of its own.
func (t team) fail(err error) {
	if t.size() > 1 && !errors.Is(err, errCommon) {
		t.group.Abort(err)
	}
}

func (t team) agree(ctx context.Context, what string, value any) error {
	if t.size() == 1 {
		return nil
	}
	return t.group.Agree(ctx, what, value)
}

// gatherBytes returns every worker's bytes, by rank.
func (t team) gatherBytes(ctx context.Context, mine []byte) ([][]byte, error) {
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
func gather[T any](ctx context.Context, t team, mine T) ([]T, error) {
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

// lead calls work on rank 0, and gives every worker its result.
func (t team) lead(ctx context.Context, work func() ([]byte, error)) (result []byte, failure error) {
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
		return nil, common(failure)
	case err != nil:
		return nil, err
	case messages[0] != "":
		return nil, common(fmt.Errorf("rank 0: %s", messages[0]))
	}
	a, err := t.group.Broadcast(ctx, kiln.NewArray(result), 0)
	if err != nil {
		return nil, err
	}
	return kiln.Data[uint8](a)
}

// unite checks that the workers are making the same run, and gives them the same start.
func (f *fit) unite(ctx context.Context) error {
	if f.team.size() == 1 {
		return nil
	}
	rate, err := readRate(f.eng, f.task.Optimizer.Rate())
	if err != nil {
		return err
	}
	options := map[string]any{
		"Epochs": f.epochs, "Seed": f.seed, "Validate": f.validation != nil, "EarlyStop": f.patience, "Checkpoint": f.checkpoints != nil,
		"sharing": f.kind, "Summed": f.task.Summed, "rate": number(rate),
	}
	if f.halving != nil {
		options["Halving"] = []number{number(f.halving.start), number(f.halving.stop)}
	}
	if err := f.team.agree(ctx, "options", options); err != nil {
		return err
	}
	for _, vars := range []*kiln.VarSet{f.model, f.optimizerState()} {
		if err := f.team.group.Share(ctx, vars); err != nil {
			return err
		}
	}
	return nil
}
