package tuning

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/tokenizer"
)

// objective is what a model is trained or scored on.
type objective int

const (
	nextToken objective = iota
	classes
	pairs
)

// ignored is the target of a token that has no loss.
const ignored = -100

// example is one row of a batch.
type example struct {
	texts   [][]int32 // a text, a pair, or many that are packed
	targets []int32   // a class, or one for each token
}

func (e example) tokens() (total int) {
	for _, text := range e.texts {
		total += len(text)
	}
	return total
}

// encoding turns rows into examples for a model.
type encoding struct {
	objective
	ck        *textmodel.Checkpoint
	tokenizer *tokenizer.Tokenizer
	length    int // the most tokens in a text
}

// defaultLength bounds a decoder's rows, whose context may be far more than fits in memory.
const defaultLength = 1024

// newEncoding reads a model's settings and its tokenizer. The first Row says what an encoder is for.
func newEncoding(ctx context.Context, s Settings, first Row) (*encoding, error) {
	folder, err := textmodel.Find(ctx, s.Network, s.Log)
	if err != nil {
		return nil, err
	}
	e := &encoding{}
	e.ck, err = folder.Read(ctx)
	if err == nil {
		err = e.ck.Quantize(s.Bits)
	}
	if err != nil {
		return nil, err
	}
	e.tokenizer, err = folder.Tokenizer(ctx)
	if err != nil {
		return nil, err
	}
	most, usual := e.ck.Config.Context(), cmp.Or(e.ck.Sentence.MaxLength, e.tokenizer.MaxLength(), defaultLength)
	switch {
	case e.ck.Generates():
		e.objective, usual = nextToken, defaultLength
	case first.Query != nil || e.ck.Config.Decoder():
		e.objective = pairs
	default:
		e.objective, usual = classes, cmp.Or(e.tokenizer.MaxLength(), most)
	}
	e.length = cmp.Or(s.MaxLength, min(usual, most))
	if e.length > most {
		return nil, fmt.Errorf("a length of %d tokens is more than the %d that %s can take", e.length, most, s.Network)
	}
	return e, nil
}

// labelsOf returns the model's own labels if the rows have no others, by name or by number; and otherwise the rows'.
func (e *encoding) labelsOf(rows []Row) ([]string, error) {
	found, known, spelled := map[string]bool{}, true, map[string]string{}
	for _, r := range rows {
		if err := e.check(r); err != nil {
			return nil, fmt.Errorf("%s: %w", r.Place, err)
		}
		name := r.Label.Name()
		if _, err := strconv.ParseFloat(name, 64); err == nil && strings.Contains(name, ".") {
			return nil, fmt.Errorf("%s: the label %s is a fraction, and kiln trains on classes", r.Place, name)
		}
		if !found[name] {
			found[name], known = true, known && e.classOf(name) >= 0
			other, ok := spelled[strings.ToLower(name)]
			if ok && !known && len(name) > 1 { // letters may be the classes
				return nil, fmt.Errorf("%s: the labels %q and %q differ only in case", r.Place, other, name)
			}
			spelled[strings.ToLower(name)] = name
		}
		if len(found) > textmodel.MaxLabels {
			return nil, fmt.Errorf("%s: there are more than %d labels", r.Place, textmodel.MaxLabels)
		}
	}
	if known && len(e.ck.Config.Labels) > 1 {
		return e.ck.Config.Labels, nil
	}
	if len(found) < 2 {
		return nil, fmt.Errorf("%s: every row has this one's label, and a classifier needs two", rows[0].Place)
	}
	return slices.SortedFunc(maps.Keys(found), func(a, b string) int {
		x, _ := strconv.Atoi(a)
		y, _ := strconv.Atoi(b)
		return cmp.Or(cmp.Compare(x, y), cmp.Compare(a, b))
	}), nil
}

// Name is the same for 1 and 1.0, as a table of floats writes it.
func (l Label) Name() string {
	name := norm.NFC.String(strings.TrimSpace(string(l)))
	if _, err := strconv.Atoi(strings.TrimSuffix(name, ".0")); err == nil {
		return strings.TrimSuffix(name, ".0")
	}
	return name
}

// classOf returns the number of a label of the model's, or -1. Unless those are numbers, a number stands for itself.
func (e *encoding) classOf(name string) int {
	labels := e.ck.Config.Labels
	class, err := strconv.Atoi(name)
	i := slices.IndexFunc(labels, func(label string) bool { return norm.NFC.String(label) == name })
	if i >= 0 || err != nil || class < 0 || class >= len(labels) {
		return i
	}
	if _, err := strconv.Atoi(labels[class]); err == nil {
		return -1
	}
	return class
}

func (e *encoding) check(r Row) error {
	switch {
	case e.objective == nextToken && r.Text == nil && r.Messages == nil:
		return errors.New("the row has no text and no messages, one of which a decoder needs")
	case e.objective == pairs && (r.Query == nil || r.Positive == nil):
		return errors.New("the row needs a query and a positive, to train embeddings on")
	case e.objective == classes && (r.Text == nil || r.Label == nil || r.Label.Name() == ""):
		return errors.New("the row needs a text and a label; for embeddings, each needs a query and a positive")
	}
	for i, m := range r.Messages {
		switch {
		case e.objective != nextToken:
		case m.Role == "":
			return fmt.Errorf("message %d has no role", i+1)
		case !slices.Contains(roles, m.Role):
			return fmt.Errorf("message %d has the role %q, and must have one of %s", i+1, m.Role,
				strings.Join(roles, ", "))
		case m.Content == "" && m.Role != "system":
			return fmt.Errorf("message %d has no content", i+1)
		}
	}
	return nil
}

var roles = []string{"system", "user", "assistant", "developer", "tool", "ipython"}

// encode returns the rows' examples, and says how many rows were cut.
func (e *encoding) encode(ctx context.Context, log *slog.Logger, rows []Row) (*Dataset, error) {
	examples, cut := make([][]example, len(rows)), make([]bool, len(rows))
	err := feed.Parallel(ctx, len(rows), func(i int) error {
		err := e.check(rows[i])
		if err == nil {
			examples[i], cut[i], err = e.encodeRow(rows[i])
		}
		if err != nil {
			return fmt.Errorf("%s: %w", rows[i].Place, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if first := slices.Index(cut, true); first >= 0 {
		count := len(slices.DeleteFunc(cut, func(cut bool) bool { return !cut }))
		log.Warn(fmt.Sprintf("%d of %d rows were cut to %d tokens, such as %s",
			count, len(rows), e.length, rows[first].Place))
	}
	if e.objective == nextToken && rows[0].Label != nil {
		log.Warn("a decoder is tuned to continue its texts, so their labels are passed over; an encoder classifies")
	}
	all := slices.Concat(examples...)
	if e.objective == pairs && len(all) == 1 {
		return nil, fmt.Errorf("%s: one pair alone has no negative, so a set needs two", rows[0].Place)
	}
	if all == nil {
		return nil, fmt.Errorf("%s: no row has a token to predict in its first %d", rows[0].Place, e.length)
	}
	return newDataset(e, all), nil
}

func (e *encoding) encodeRow(r Row) (_ []example, cut bool, _ error) {
	if e.objective == nextToken {
		return e.encodeSequence(r)
	}
	var x example
	texts, sentence := []*string{r.Query, r.Positive}, &e.ck.Sentence
	prompt := sentence.Prompts[sentence.DefaultPrompt]
	if e.objective == classes {
		texts, prompt, x.targets = []*string{r.Text}, "", []int32{int32(e.classOf(r.Label.Name()))}
		if x.targets[0] < 0 {
			return nil, false, fmt.Errorf("the label %q is not among the model's: %.200s",
				r.Label.Name(), strings.Join(e.ck.Config.Labels, ", "))
		}
	}
	for _, text := range texts {
		whole := prompt + *text
		if sentence.LowerCase {
			whole = strings.ToLower(whole)
		}
		tokens, err := e.tokenizer.Encode(whole, tokenizer.Truncate(e.length))
		if err := cmp.Or(err, e.checkIDs(tokens.IDs)); err != nil {
			return nil, false, err
		}
		x.texts, cut = append(x.texts, tokens.IDs), cut || tokens.Cut > 0
	}
	return []example{x}, cut, nil
}

// encodeSequence splits a long text into pieces, and cuts a long chat. A text is followed by the token that ends one.
func (e *encoding) encodeSequence(r Row) (examples []example, cut bool, err error) {
	var ids []int32
	var predicted []bool
	if r.Messages != nil {
		ids, predicted, err = e.tokenizer.EncodeChat(r.Messages)
		if err == nil && !slices.Contains(predicted, true) {
			err = errors.New("the messages have no turn of the assistant's to train on")
		}
	} else {
		var tokens tokenizer.Encoding
		tokens, err = e.tokenizer.Encode(*r.Text)
		ids = tokens.IDs
		if end, ok := e.endToken(); ok && len(ids) > 0 && ids[len(ids)-1] != end {
			ids = append(ids, end)
		}
	}
	if err := cmp.Or(err, e.checkIDs(ids)); err != nil {
		return nil, false, err
	}
	targets := slices.Clone(ids[1:])
	for i := range targets {
		if predicted != nil && !predicted[i+1] {
			targets[i] = ignored
		}
	}
	for len(targets) > 0 && targets[len(targets)-1] == ignored {
		targets = targets[:len(targets)-1]
	}
	if predicted != nil && len(targets) > e.length {
		targets, cut = targets[:e.length], true
	}
	for piece := range slices.Chunk(targets, e.length) {
		if slices.Max(piece) != ignored {
			examples = append(examples, example{[][]int32{ids[:len(piece)]}, piece})
		}
		ids = ids[len(piece):]
	}
	return examples, cut, nil
}

func (e *encoding) endToken() (int32, bool) {
	if id, ok := e.tokenizer.Special("eos"); ok || len(e.ck.Config.End) == 0 {
		return id, ok
	}
	return e.ck.Config.End[0], true
}

func (e *encoding) checkIDs(ids []int32) error {
	switch size := e.ck.Config.Vocabulary; {
	case len(ids) == 0:
		return errors.New("the text has no tokens")
	case int(slices.Max(ids)) >= size:
		return fmt.Errorf("token %d is not among the model's %d", slices.Max(ids), size)
	}
	return nil
}
