package tokenizer

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	maxTemplate = 128 << 10 // bytes

	// The names that a rewritten template uses.
	textsName, splitName, savedName = "_kiln_texts", "_kiln_split", "_kiln_saved"
	stepName, enterName, leaveName  = "_kiln_step", "_kiln_enter", "_kiln_leave"
	openName, closeName             = "_kiln_open", "_kiln_close"
)

// rewriteTemplate returns a template that has only tags, on the lines they had, and the texts that were between them.
// The result counts its own steps, and marks its generation blocks. It also avoids where package jinja departs from
// Jinja as transformers sets it up. That package
//
//   - trims the nearest text to a tag even when other tags lie between, and keeps a template's last newline;
//   - keeps what one turn of a loop sets for the next;
//   - knows few escapes in strings, ends a tag at the }} of nested dicts, and ignores the limit given to split;
//   - runs a few kinds of statement wrongly, which here become errors when they are reached.
func rewriteTemplate(source string) (rewritten string, texts []any, err error) {
	if len(source) > maxTemplate {
		return "", nil, fmt.Errorf("the template is longer than the limit of %d KiB", maxTemplate>>10)
	}
	source = strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
	var r rewriter
	previous := tag{kind: '{'}
	for at := 0; at < len(source); {
		next, err := nextTag(source, at, previous.keyword == "raw")
		if err != nil {
			return "", nil, fmt.Errorf("line %d: %w", 1+strings.Count(source[:next.start], "\n"), err)
		}
		text := trimBetween(previous, source[at:next.start], next, at == 0)
		if text != "" {
			r.expression(fmt.Sprintf("%s[%d]", textsName, len(texts)))
			texts = append(texts, text)
		}
		r.skipLines(source[at:next.start])
		r.tag(next)
		previous, at = next, next.end
	}
	return strings.Join(r.tags, ""), texts, nil
}

type rewriter struct {
	tags  []string
	loops []loop // those that are open
}

type loop struct {
	at       int // its tag's index
	targets  []string
	assigned map[string]bool
}

func (r *rewriter) expression(code string) { r.tags = append(r.tags, "{{ "+code+" }}") }
func (r *rewriter) statement(code string)  { r.tags = append(r.tags, "{% "+code+" %}") }

func (r *rewriter) skipLines(text string) {
	r.tags = append(r.tags, "{#"+strings.Repeat("\n", strings.Count(text, "\n"))+" #}")
}

var (
	loopTargets = regexp.MustCompile(`(?s)^\s*for\b(.*?)\bin\b`)
	assignment  = regexp.MustCompile(`^\s*set\s+(\w+)\s*(=|$)`)
	identifier  = regexp.MustCompile(`\w+`)
	// Setting several names, a filter block with arguments, and a loop that sifts pairs.
	misread = regexp.MustCompile(`(?s)^\s*(set\s[^=]*[,|]|filter\s.*[(|]|for\s[\s\w(]*,.*\sif\s)`)
)

func (r *rewriter) tag(t tag) {
	code := rewriteCode(t.body)
	switch {
	case t.kind == '{':
		r.expression(code)
	case t.kind != '%', t.keyword == "raw", t.keyword == "endraw":
		r.skipLines(t.body)
	default:
		if misread.MatchString(code) {
			r.expression(fmt.Sprintf("raise_exception('this form of \"%s\" is not supported')", t.keyword))
		}
		r.control(t.keyword, code)
	}
}

func (r *rewriter) control(keyword, code string) {
	switch keyword {
	case "endmacro":
		r.expression(leaveName + "()")
	case "endgeneration":
		r.expression(closeName)
	}
	r.statement(code)
	inner := len(r.loops) - 1
	switch keyword {
	case "macro":
		r.expression(enterName + "()")
	case "generation":
		r.expression(openName)
	case "for":
		targets := identifier.FindAllString(loopTargets.FindString(code), -1)
		r.loops = append(r.loops, loop{len(r.tags) - 1, targets, map[string]bool{}})
		r.expression(stepName + "()")
	case "set":
		name := assignment.FindStringSubmatch(code)
		if name != nil && inner >= 0 && !slices.Contains(r.loops[inner].targets, name[1]) {
			r.loops[inner].assigned[name[1]] = true
		}
	case "endfor":
		if inner >= 0 {
			r.resetEachTurn(r.loops[inner])
			r.loops = r.loops[:inner]
		}
	}
}

// resetEachTurn starts each turn of a loop with the variables that it sets as they were before the loop.
func (r *rewriter) resetEachTurn(l loop) {
	var save, restore strings.Builder
	for name := range l.assigned {
		saved := fmt.Sprintf("%s%d_%s", savedName, l.at, name)
		fmt.Fprintf(&save, "{%% set %s = %s %%}", saved, name)
		fmt.Fprintf(&restore, "{%% set %s = %s %%}", name, saved)
	}
	r.tags[l.at] = save.String() + r.tags[l.at] + restore.String()
}

var (
	codeToRewrite = regexp.MustCompile(`(?s)'(\\.|[^'\\])*'|"(\\.|[^"\\])*"|\.split\(|\}`)
	escape        = regexp.MustCompile(`(?s)\\(x\w{2}|u\w{4}|U\w{8}|[0-7]{3}|.)`)
)

func rewriteCode(code string) string {
	return codeToRewrite.ReplaceAllStringFunc(code, func(part string) string {
		switch part {
		case "}":
			return "} "
		case ".split(":
			return "|" + splitName + "("
		}
		return escape.ReplaceAllStringFunc(part, func(sequence string) string {
			if sequence == "\\\n" {
				return ""
			}
			r, _, _, err := strconv.UnquoteChar(sequence, 0)
			switch {
			case err != nil, sequence == `\n`:
				return sequence
			case r == '\\', r == '\'', r == '"':
				return `\` + string(r)
			}
			return string(r)
		})
	})
}
