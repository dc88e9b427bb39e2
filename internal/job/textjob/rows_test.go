package textjob

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRowsAsPeopleSaveThem(t *testing.T) {
	for text, want := range map[string]string{
		"\ufefftext,label\r\n\"a, b\",1.0\r\n\r\n":                  "",
		"sep=;\rLabel; Text\r1;a, b\r;\r":                           "",
		"text\tlabel\na, b\t1":                                      "",
		"\n" + `{"Text": "a, b", "label": 1, "other": []}`:          "",
		`[{"text": "a"}]`:                                           "is a JSON array",
		"text,label\n":                                              "has no rows",
		"sentence,class\na,b\n":                                     "is neither JSON Lines",
		"text,text\na,b\n":                                          "two columns named text",
		"text,label\ncaf\xe9,1\n":                                   "rows:2: the line is not UTF-8",
		"text,label\na,1\n\"b,2\n":                                  "rows:3: extraneous or missing",
		`{"text": "a"}` + "\n" + `{"text": 3}`:                      "rows:2: text has a value of the wrong type",
		"text,label\n5\" nail,1\n\"b,2\n":                           "rows:3: extraneous or missing",
		"text\tlabel\n\"a\t1\nb\"\t2\n":                             "rows:2: a cell that begins with",
		`{"messages": [{"role": "assistant", "tool_calls": [{}]}]}`: "rows:1: a message has tool_calls",
		`{"text": "a",}`:                                            "rows:1: the JSON is broken at byte",
	} {
		path := filepath.Join(t.TempDir(), "rows")
		if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
		switch rows, err := readRows(path); {
		case (err != nil) != (want != ""), err != nil && !strings.Contains(err.Error(), want):
			t.Errorf("%q: got the error %v, want %q", text, err, want)
		case err == nil && (len(rows) != 1 || *rows[0].Text != "a, b" || rows[0].Label.Name() != "1"):
			t.Errorf("%q: got %+v", text, rows)
		}
	}
}

func FuzzRows(f *testing.F) {
	f.Add([]byte("text;label\n\"a\nb\";1\n"))
	f.Add([]byte(`{"messages": [{"role": "user", "content": "a"}], "label": true}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		rows, err := parseRows("rows", text)
		if (err == nil) == (len(rows) == 0) || err != nil && !strings.HasPrefix(err.Error(), "rows") {
			t.Errorf("%d rows, and the error %v", len(rows), err)
		}
	})
}
