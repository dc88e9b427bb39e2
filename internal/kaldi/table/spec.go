package table

import (
	"fmt"
	"strings"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

// readSpec is a parsed rspecifier, such as "ark,s,cs:gunzip -c ali.gz |".
type readSpec struct {
	name         kio.Name
	list         bool // scp, not ark
	sorted       bool // s: the keys are in byte order
	calledSorted bool // cs: they are asked for in byte order
	once         bool // o: each is read at most once
	permissive   bool // p: an entry that cannot be read is absent
}

// writeSpec is a parsed wspecifier, such as "ark,t,scp:feats.ark,feats.scp".
type writeSpec struct {
	archive, list       string
	hasArchive, hasList bool
	text                bool
	flush, noFlush      bool // f and nf
	permissive          bool // p: a key that the list lacks is not written
}

// IsSpecifier reports whether s starts with "ark:" or "scp:", with or without options.
// Tools that take either a table or a single file tell them apart by it.
func IsSpecifier(s string) bool {
	_, _, err := splitSpec(s)
	return err == nil
}

// IsList reports whether an rspecifier starts with "scp:", with or without options.
func IsList(s string) bool {
	spec, _ := parseRead(s)
	return spec.list
}

// CheckInput reports what is wrong with the name of a table to read, without opening it.
func CheckInput(s string) error {
	_, err := parseRead(s)
	return err
}

func splitSpec(s string) (options []string, rest string, err error) {
	s = strings.Trim(s, kio.Spaces)
	prefix, rest, found := strings.Cut(s, ":")
	options = strings.FieldsFunc(prefix, func(r rune) bool { return r == ',' || r == ' ' })
	isTable := false
	for _, option := range options {
		isTable = isTable || option == "ark" || option == "scp"
		found = found && strings.Trim(option, "abcdefghijklmnopqrstuvwxyz") == ""
	}
	if found && isTable {
		return options, rest, nil
	}
	guess := "ark:"
	if strings.HasSuffix(strings.TrimSuffix(s, ".gz"), ".scp") {
		guess = "scp:"
	}
	return nil, "", fmt.Errorf(
		`%q does not name a table, which starts with "ark:" for an archive or "scp:" for a list; try %q`, s, guess+s)
}

func parseRead(s string) (spec readSpec, err error) {
	options, rest, err := splitSpec(s)
	if err != nil {
		return spec, err
	}
	flags := map[string]*bool{"s": &spec.sorted, "cs": &spec.calledSorted, "o": &spec.once, "p": &spec.permissive}
	kinds := 0
	for _, option := range options {
		name, negated := strings.CutPrefix(option, "n")
		switch {
		case option == "ark" || option == "scp":
			spec.list = option == "scp"
			kinds++
		case option == "t" || option == "b" || option == "bg":
			// The form is told entry by entry, and reading ahead changes no result.
		case flags[name] != nil:
			*flags[name] = !negated
		default:
			return spec, fmt.Errorf(
				"%q has the option %q; those for reading are s, cs, o, p, ns, ncs, no, np, t, b and bg", s, option)
		}
	}
	if kinds > 1 {
		return spec, fmt.Errorf(`%q must be read as either "ark:" or "scp:"`, s)
	}
	spec.name, err = kio.ParseInput(rest)
	if err == nil && spec.name.Range != (kio.Range{}) {
		err = fmt.Errorf("%q has a range, which belongs on a line of an scp list", s)
	}
	return spec, err
}

func parseWrite(s string) (spec writeSpec, err error) {
	options, rest, err := splitSpec(s)
	if err != nil {
		return spec, err
	}
	for _, option := range options {
		switch option {
		case "ark", "scp":
			if spec.hasList || spec.hasArchive && option == "ark" {
				return spec, fmt.Errorf(`%q must be written as "ark:", "scp:" or "ark,scp:", in that order`, s)
			}
			spec.hasArchive, spec.hasList = spec.hasArchive || option == "ark", option == "scp"
		case "t", "b":
			spec.text = option == "t"
		case "f", "nf":
			spec.flush, spec.noFlush = option == "f", option == "nf"
		case "p":
			spec.permissive = true
		default:
			return spec, fmt.Errorf("%q has the option %q; those for writing are t, b, f, nf and p", s, option)
		}
	}
	spec.archive, spec.list = rest, rest
	if spec.hasArchive && spec.hasList {
		var found bool
		spec.archive, spec.list, found = strings.Cut(rest, ",")
		if !found {
			return spec, fmt.Errorf(`%q needs two names, as in "ark,scp:feats.ark,feats.scp"`, s)
		}
	}
	return spec, nil
}
