package train

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/format/checkpoint"
)

// Checkpoints is a folder from which a run can go on, however it was stopped. Each checkpoint is one file with a
// checksum, written whole or not at all. The one before is kept, and is used, with a warning, if the last is damaged.
//
// Pass it to [Fit] with [Checkpoint], or call Save and Load in a loop of your own. It serves one goroutine at a time.
type Checkpoints struct {
	workers  workerGroup
	log      *slog.Logger
	dir      string
	identity []byte
	folder   *checkpoint.Folder // only rank 0 has it
	writer   atomicfile.Background
	open     bool
}

// The sections of a checkpoint. The variables are in the safetensors format.
const (
	identitySection = iota
	stateSection
	varsSection // of rank 0; a section follows for each other rank, with the variables in which it differs
)

// OpenCheckpoints makes a folder if need be, and locks it until Close or the end of the process, so a second run in it
// is an error. The identity is whatever must stay the same for a run to go on, such as its options and a digest of its
// data. It is stored as JSON. If the folder's checkpoints have another, the error names each field that has changed.
//
// A folder that cannot be written is an error, unless it holds a checkpoint. That can then be loaded, as by a run that
// is finished. Save fails, and so does [Fit] at once if it has an epoch left.
//
// Its options are [Logger], for which the default is slog's, and [Workers]. With that, every worker opens, saves and
// loads together, their identities must agree, and only rank 0 uses the folder, unless variables are
// sharded: then each writes its share there.
func OpenCheckpoints(dir string, identity any, opts ...Option) (*Checkpoints, error) {
	config, err := configure("OpenCheckpoints", opts, "Logger", "Workers")
	if err != nil {
		return nil, err
	}
	c := &Checkpoints{workers: config.workers, dir: dir, log: cmp.Or(config.logger, slog.Default()), open: true}
	claim, isClaim := identity.(checkpoint.Claim)
	if !isClaim {
		claim.Identity = identity
	}
	c.identity, err = json.Marshal(claim.Identity)
	if err != nil {
		return nil, fmt.Errorf("OpenCheckpoints: the identity: %w", err)
	}
	ctx := context.Background()
	if err := c.workers.agree(ctx, "options and data", json.RawMessage(c.identity)); err != nil {
		return nil, err
	}
	_, err = c.workers.onRankZero(ctx, func() ([]byte, error) { return nil, c.claim(dir, claim) })
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// claim opens the folder, and checks that it is this run's.
func (c *Checkpoints) claim(dir string, claim checkpoint.Claim) (err error) {
	c.folder, err = checkpoint.Open(dir, c.log)
	if err != nil {
		return err
	}
	path, file, err := c.folder.Latest(true)
	if err != nil {
		return err
	}
	if file == nil {
		return c.folder.Check()
	}
	found, err := decodeCheckpoint(path, file)
	if err != nil {
		return err
	}
	changes := checkpoint.Changes(found.sections[identitySection], c.identity)
	if checkpoint.Version(file) == 1 {
		added := func(c checkpoint.Change) bool { return slices.Contains(claim.SinceVersion2, c.Path) }
		changes = slices.DeleteFunc(changes, added)
	}
	switch {
	case len(changes) == 0:
		return nil
	case !claim.Overwrite:
		return &checkpoint.OtherRun{Dir: dir, Changes: changes}
	}
	c.log.Info(fmt.Sprintf("starting a new run in place of the one in %s, which has other options or data", dir))
	c.folder.Supersede()
	return c.folder.Check()
}

// writable tells every worker why a checkpoint could not be saved, if it could not.
func (c *Checkpoints) writable(ctx context.Context) error {
	_, err := c.workers.onRankZero(ctx, func() ([]byte, error) { return nil, c.folder.Check() })
	return err
}

func (c *Checkpoints) check() error {
	if c == nil || !c.open {
		return errors.New("the checkpoints are nil or closed")
	}
	return nil
}

// Close lets another run have the folder. Closing again does nothing.
func (c *Checkpoints) Close() error {
	if c.check() != nil {
		return nil
	}
	c.open = false
	if c.folder == nil {
		return nil
	}
	return c.folder.Close()
}

// Save writes the variables, the engine's [kiln.Engine.RandomState], and a state of yours, such as the step's number,
// as JSON. It returns when they are on the disk. Of many workers, it takes rank 0's, and each one's random state.
func (c *Checkpoints) Save(eng *kiln.Engine, vars *kiln.VarSet, state any) error {
	if err := c.checkWith(eng, vars); err != nil {
		return err
	}
	if err := c.save(context.Background(), eng, withRandom(eng, vars), state, false); err != nil {
		return err
	}
	_, err := c.workers.onRankZero(context.Background(), func() ([]byte, error) { return nil, c.flush() })
	return err
}

// Load restores what the latest [Checkpoints.Save] wrote, with its JSON into state unless that is nil. If there is no
// checkpoint, it changes nothing. The number of workers may have changed. It warns if the folder cannot be written.
func (c *Checkpoints) Load(eng *kiln.Engine, vars *kiln.VarSet, state any) (found bool, err error) {
	if err := c.checkWith(eng, vars); err != nil {
		return false, err
	}
	latest, err := c.latest(context.Background(), eng, true, state)
	if latest == nil {
		return false, err
	}
	if c.folder != nil {
		if err := c.folder.Check(); err != nil {
			c.log.Warn(fmt.Sprintf("%v; no checkpoint can be saved", err))
		}
	}
	err = latest.restore(eng, withRandom(eng, vars), c.workers.rank(), true)
	return err == nil, err
}

func (c *Checkpoints) checkWith(eng *kiln.Engine, vars *kiln.VarSet) error {
	if eng == nil {
		return errors.New("the engine is nil")
	}
	return errors.Join(c.check(), vars.Err())
}

// checkpointVars are the variables of a checkpoint, in groups by name: those that all workers have alike, and each
// one's own.
type checkpointVars struct{ shared, own map[string]any }

func withRandom(eng *kiln.Engine, vars *kiln.VarSet) checkpointVars {
	return checkpointVars{map[string]any{"vars": vars}, map[string]any{"random": eng.RandomState()}}
}

func (h checkpointVars) all() *kiln.VarSet {
	return kiln.Vars(struct {
		Own    any `kiln:",inline"`
		Shared any `kiln:",inline"`
	}{h.own, h.shared})
}

// save takes the values off the engine, and leaves the file to be written in the background.
func (c *Checkpoints) save(ctx context.Context, eng *kiln.Engine, h checkpointVars, state any, partial bool) error {
	text, err := json.Marshal(state)
	if err != nil {
		return fmt.Errorf("a checkpoint's state: %w", err)
	}
	shares, err := c.saveShares(ctx, eng, h.all())
	if err != nil {
		return err
	}
	var own bytes.Buffer
	if c.folder == nil {
		if err := eng.Save(&own, kiln.Vars(h.own)); err != nil {
			return err
		}
	}
	others, err := c.workers.gatherBytes(ctx, own.Bytes())
	if err != nil || c.folder == nil {
		return err
	}
	if partial { // so that it does not take the place of an epoch's end
		if err := c.writer.Wait(); err != nil {
			return err
		}
	}
	sections := []checkpoint.Section{identitySection: {c.identity}, stateSection: {text}, varsSection: nil}
	whole := h.all().Filter(func(_ string, v *kiln.Var) bool { return !isSharded(eng, v) })
	if err := eng.Save(&sections[varsSection], whole); err != nil {
		return err
	}
	for _, other := range others[1:] {
		sections = append(sections, checkpoint.Section{other})
	}
	return c.writer.Start(func() error { return c.folder.Write(sections, shares, partial) })
}

// flush waits for the file, and reports a failure once, so that saving can be tried again.
func (c *Checkpoints) flush() error {
	err := c.writer.Wait()
	c.writer = atomicfile.Background{}
	return err
}

// loaded is a checkpoint that has been read.
type loaded struct {
	path     string
	sections [][]byte
	version  int
	shares   *checkpoint.Shares // or nil
	from     *Checkpoints
}

func decodeCheckpoint(path string, file []byte) (*loaded, error) {
	var shares *checkpoint.Shares
	sections, err := checkpoint.Decode(file)
	if err == nil {
		shares, sections, err = checkpoint.SharesOf(file, sections)
	}
	if err == nil && len(sections) <= varsSection {
		err = errors.New("it has no variables")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &loaded{path: path, sections: sections, version: checkpoint.Version(file), shares: shares}, nil
}

// latest gives every worker the newest checkpoint, or nil, and reads its state.
func (c *Checkpoints) latest(ctx context.Context, eng *kiln.Engine, partial bool, state any) (*loaded, error) {
	path := "the checkpoint"
	file, err := c.workers.onRankZero(ctx, func() (file []byte, err error) {
		path, file, err = c.folder.Latest(partial)
		return file, err
	})
	if len(file) == 0 {
		return nil, err
	}
	l, err := decodeCheckpoint(path, file)
	if err != nil {
		return nil, err
	}
	l.from = c
	if l.shares != nil {
		damage := c.checkShares(ctx, eng, l.shares)
		if damage != nil && c.folder != nil {
			c.folder.Reject(path, damage)
		}
		if damage != nil {
			return c.latest(ctx, eng, partial, state)
		}
	}
	if state == nil {
		return l, nil
	}
	if err := json.Unmarshal(l.sections[stateSection], state); err != nil {
		return nil, fmt.Errorf("%s: its state: %w", path, err)
	}
	return l, nil
}

// restore sets a worker's variables. One whose own are not there, or not wanted, takes rank 0's, with other random
// numbers.
func (l *loaded) restore(eng *kiln.Engine, h checkpointVars, rank int, own bool) error {
	load := func(section int, vars *kiln.VarSet, opts ...kiln.LoadOption) error {
		vars = vars.Filter(func(name string, _ *kiln.Var) bool { return l.inShares(name) < 0 })
		return eng.Load(bytes.NewReader(l.sections[section]), vars, opts...)
	}
	err := l.restoreShares(eng, h.all())
	switch {
	case err != nil:
	case !own:
		err = load(varsSection, h.all(), kiln.AllowExtra()) // those of another way of sharing the model
	case rank > 0 && varsSection+rank < len(l.sections): // its own may have other shapes than rank 0's
		err = cmp.Or(load(varsSection, kiln.Vars(h.shared), kiln.AllowExtra()),
			load(varsSection+rank, kiln.Vars(h.own)))
		if err == nil && l.version == 1 {
			err = takeRankOffKey(eng, rank)
		}
	default:
		err = load(varsSection, h.all())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", l.path, err)
	}
	return nil
}

// takeRankOffKey migrates a random key of version 1, which included what the engine now adds for its rank.
func takeRankOffKey(eng *kiln.Engine, rank int) error {
	key := eng.RandomState().Filter(func(name string, _ *kiln.Var) bool { return name == "key" }).At(0)
	values, err := valuesOf[int64](eng, key)
	if err != nil {
		return err
	}
	return eng.Set(key, kiln.Scalar(values[0]-int64(rank)*bridge.RankSpread))
}
