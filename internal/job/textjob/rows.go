package textjob

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/kiln/kiln/internal/textmodel/tuning"
)

var columns = []string{"text", "messages", "label", "query", "positive"}

// readRows reads JSON Lines, or CSV with a header.
func readRows(path string) (rows []tuning.Row, err error) {
	input := &inputFlags{Files: []string{path}}
	if err := input.check(); err != nil {
		return nil, err
	}
	var text bytes.Buffer
	input.readFile(path, func(l line) bool {
		err = l.err
		if err == nil {
			text.WriteString(l.texts[0] + "\n")
		}
		return err == nil
	})
	if err != nil {
		return nil, err
	}
	return parseRows(path, text.Bytes())
}

// parseRows takes UTF-8 whose lines end in LF.
func parseRows(path string, text []byte) (rows []tuning.Row, err error) {
	switch start := bytes.TrimSpace(text); {
	case len(start) == 0:
	case start[0] == '{':
		rows, err = parseJSONLines(path, text)
	case start[0] == '[':
		err = fmt.Errorf("%s is a JSON array, and must have an object on each line: jq -c '.[]' makes that", path)
	default:
		rows, err = parseCSV(path, text)
	}
	if err == nil && rows == nil {
		err = fmt.Errorf("%s has no rows", path)
	}
	return rows, err
}

func parseJSONLines(path string, text []byte) (rows []tuning.Row, _ error) {
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		r := tuning.Row{Place: fmt.Sprintf("%s:%d", path, number)}
		if err := json.Unmarshal(line, &r); err != nil {
			return nil, fmt.Errorf("%s: %w", r.Place, explainJSON(err))
		}
		rows = append(rows, r)
	}
	return rows, nil
}

// explainJSON leaves Go's types out of an error.
func explainJSON(err error) error {
	if errors.Is(err, tuning.ErrToolCalls) {
		return tuning.ErrToolCalls
	} else if wrong, ok := errors.AsType[*json.SemanticError](err); ok && wrong.JSONPointer != "" {
		return fmt.Errorf("%s has a value of the wrong type", wrong.JSONPointer[1:])
	} else if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("the JSON is broken at byte %d: %w", syntax.ByteOffset+1, syntax.Err)
	}
	return errors.New("the JSON has the wrong form")
}

func parseCSV(path string, text []byte) (rows []tuning.Row, _ error) {
	reader, header := openCSV(text)
	if reader == nil {
		return nil, fmt.Errorf("%s is neither JSON Lines, nor CSV whose first line names text, messages or query",
			path)
	}
	for i, name := range header {
		if slices.Contains(columns, name) && slices.Index(header, name) < i {
			return nil, fmt.Errorf("%s has two columns named %s", path, name)
		}
	}
	for {
		start := reader.InputOffset()
		cells, err := reader.Read()
		var number int
		switch broken, _ := errors.AsType[*csv.ParseError](err); {
		case errors.Is(err, io.EOF):
			return rows, nil
		case errors.Is(err, csv.ErrBareQuote) && broken.Line == broken.StartLine: // as in 5" nails
			again := csv.NewReader(bytes.NewReader(text[start:reader.InputOffset()]))
			again.Comma, again.TrimLeadingSpace, again.LazyQuotes = reader.Comma, reader.TrimLeadingSpace, true
			cells, _ = again.Read()
			number = broken.Line
		case err != nil:
			return nil, fmt.Errorf("%s:%d: %w", path, broken.StartLine, broken.Err)
		default:
			number, _ = reader.FieldPos(0)
		}
		if reader.Comma == '\t' && slices.ContainsFunc(cells, hasRows) {
			return nil, fmt.Errorf(`%s:%d: a cell that begins with " takes in the rows up to the next one; if that `+
				`is part of the text, put the cell in quotes and double it`, path, number)
		}
		if strings.TrimSpace(strings.Join(cells, "")) == "" {
			continue
		}
		r := tuning.Row{Place: fmt.Sprintf("%s:%d", path, number)}
		if err := fill(&r, header, cells); err != nil {
			return nil, fmt.Errorf("%s: %w", r.Place, err)
		}
		rows = append(rows, r)
	}
}

func hasRows(cell string) bool { return strings.Contains(cell, "\t") && strings.Contains(cell, "\n") }

// openCSV reads the header, with the separator that makes it name a column of ours, or returns nil.
func openCSV(text []byte) (*csv.Reader, []string) {
	for _, separator := range ",;\t" {
		reader := csv.NewReader(bytes.NewReader(text))
		reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
		header, _ := reader.Read()
		if len(header) > 0 && strings.HasPrefix(header[0], "sep=") { // as Excel may write
			header, _ = reader.Read()
		}
		for i, name := range header {
			header[i] = strings.ToLower(strings.TrimSpace(name))
		}
		if slices.ContainsFunc(header, func(name string) bool { return slices.Contains(columns, name) }) {
			return reader, header
		}
	}
	return nil, nil
}

func fill(r *tuning.Row, header, cells []string) error {
	if len(cells) != len(header) {
		return fmt.Errorf("the row has %d cells, and the header %d; a text with a separator in it needs quotes",
			len(cells), len(header))
	}
	for i, cell := range cells {
		if strings.TrimSpace(cell) == "" {
			continue
		}
		switch header[i] {
		case "text":
			r.Text = &cell
		case "label":
			r.Label = new(tuning.Label(cell))
		case "query":
			r.Query = &cell
		case "positive":
			r.Positive = &cell
		case "messages":
			if err := json.Unmarshal([]byte(cell), &r.Messages); err != nil {
				return fmt.Errorf("messages: %w", explainJSON(err))
			}
		}
	}
	return nil
}
