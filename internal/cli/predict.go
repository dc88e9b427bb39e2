package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/kiln/kiln/internal/format/imagefile"
	"github.com/kiln/kiln/internal/job/imagejob"
)

func init() {
	register("predict", "Label images with a trained classifier.", func() command { return &predictCommand{} })
}

type predictCommand struct {
	Network string      `required:"" placeholder:"DIR" help:"The folder of a run that trained on images."`
	Top     int         `default:"1" help:"How many of the likeliest classes to print."`
	JSON    bool        `help:"Print a line of JSON for each image."`
	Broken  brokenFlags `embed:""`
	Engine  engineFlags `embed:""`
	Images  []string    `arg:"" help:"Image files, or folders to search for them."`
}

func (*predictCommand) Help() string {
	return "Each line has a file, a class and its probability, with tabs between them. A name with a tab or " +
		"another control character is quoted. Images are " + imagefile.Formats + ", and are cut and scaled as " +
		`they were in training.

Example:

  kiln predict --network run --top 3 shoe.png photos`
}

func (c *predictCommand) Validate() error {
	if c.Top < 1 {
		return errors.New("--top must be at least 1")
	}
	return nil
}

// files returns the arguments, with each folder replaced by its images.
func (c *predictCommand) files(con *console) (paths []string, err error) {
	for _, path := range c.Images {
		found := []string{path}
		if isFolder(path) {
			var others []string
			if found, others, err = imagefile.Find(path); err != nil {
				return nil, err
			}
			warnUnknown(con, others)
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s: it has no %s files", path, imagefile.Formats)
		}
		paths = append(paths, found...)
	}
	return paths, nil
}

func (c *predictCommand) run(ctx context.Context, con *console) error {
	if onlySpeechRun(c.Network) {
		return fmt.Errorf("%s holds an nnet1 model, and predict labels images; run %s with kiln nnet-forward", c.Network, filepath.Join(c.Network, modelFile))
	}
	paths, err := c.files(con)
	if err != nil {
		return err
	}
	eng, precision, err := c.Engine.open(con)
	if err != nil {
		return err
	}
	defer eng.Close()
	classifier, err := imagejob.Load(eng, c.Network)
	if err != nil {
		return err
	}
	labelled := false
	err = classifier.Predict(ctx, eng, paths, func(p imagejob.Prediction) error {
		switch {
		case p.Err == nil:
			labelled = true
			return c.print(con, p.Path, p.Guesses[:min(c.Top, len(p.Guesses))])
		case c.Broken.SkipBroken:
			warnSkipped(con, p.Err)
			return nil
		}
		return adviseSkipping(p.Err)
	}, c.Engine.compile(precision)...)
	if err == nil && !labelled {
		return errors.New("no image could be read")
	}
	return err
}

func (c *predictCommand) print(con *console, path string, guesses []imagejob.Guess) error {
	if c.JSON {
		return json.NewEncoder(con.stdout).Encode(struct {
			File string `json:"file"`
			imagejob.Guess
			Top []imagejob.Guess `json:"top"`
		}{path, guesses[0], guesses})
	}
	line := field(path)
	for _, guess := range guesses {
		line += fmt.Sprintf("\t%s\t%.4f", field(guess.Class), guess.Probability)
	}
	_, err := fmt.Fprintln(con.stdout, line)
	return err
}

// field quotes a name that would break its line, reach the terminal as a command, or be taken for a quoted one.
func field(name string) string {
	if !utf8.ValidString(name) || strings.HasPrefix(name, `"`) || strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return strconv.Quote(name)
	}
	return name
}
