package tokenizer

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/kiln/kiln/internal/testing/fuzztest"
)

var chatTemplates = map[string]string{
	"headers": `{% for m in messages %}
<s>{{ m.role }}
{{ m.content | trim }}</s>
{% endfor %}
{% if add_generation_prompt %}
<s>assistant
{% endif %}
`,
	"brackets": `{% for m in messages %}{% if m.role == 'user' %}{{ bos_token }}[Q] {{ m.content.strip() }} [A]` +
		`{% elif m.role == 'assistant' %} {{ m.content.strip() }} {{ eos_token }}` +
		`{% else %}{{ raise_exception('There is no role ' + m.role) }}{% endif %}{% endfor %}`,
	"plain": `{% for m in messages %}{{ m.role | capitalize }}: {{ m.content + '\n\n' }}{% endfor %}` +
		`{% if add_generation_prompt %}Assistant:{% endif %}`,
	"reasoning": `{%- for m in messages %}
    {{- '<s>' + m.role + '\n' }}
    {%- if m.role == 'assistant' and loop.last %}
        {{- '' if '</think>' in m.content else '<think></think>' }}{{ m.content }}
    {%- else %}
        {{- m.content.split('</think>')[-1] }}
    {%- endif %}
    {{- '</s>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<s>assistant\n' }}
    {%- if enable_thinking is false %}<think></think>{% endif %}
{%- endif %}`,
	"generation": `{% for m in messages %}<s>{{ m.role }}:{% if m.role == 'assistant' %} {% generation %}` +
		`{{ m.content }}!{% endgeneration %}{% else %}{{ m.content }}{% endif %}</s>{% endfor %}`,
}

var greeting = []Message{{"user", " Hi "}}

func conversations() (all [][]Message) {
	long := []Message{
		{"system", "Be brief."}, {"user", " Hi\n"}, {"assistant", "<think>\nhm\n</think>\n\nHi the café.\n"},
		{"user", `"2 < 3" & {{ x }}?`}, {"assistant", " 窑 🙂"},
		{"user", "\u3000Why?\u00a0"}, {"assistant", "<think>so</think>aaa"},
	}
	for n := 2; n <= len(long); n++ {
		all = append(all, long[:n], long[1:n])
	}
	return append(all, []Message{{"user", "a"}, {"user", "b"}}, []Message{{"user", ""}})
}

func chatFolder(tb testing.TB, definition object, source string) fstest.MapFS {
	return folderOf(tb, tokenizerFile, definition, chatFile, source,
		configFile, with(verbatim, object{"bos_token": "<s>", "eos_token": "</s>"}))
}

func loadChat(tb testing.TB, definition object, source string) *Tokenizer {
	t, err := Load(chatFolder(tb, definition, source))
	check(tb, err)
	return t
}

// bracket returns the text of ids, with the assistant's tokens in « and ».
func bracket(t *Tokenizer, ids []int32, assistant []bool) string {
	var b strings.Builder
	s := t.NewStream(KeepSpecial())
	for i, id := range ids {
		if assistant[i] && (i == 0 || !assistant[i-1]) {
			b.WriteString("«")
		}
		b.WriteString(s.Add(id))
		if assistant[i] && (i+1 == len(ids) || !assistant[i+1]) {
			b.WriteString("»")
		}
	}
	return b.String()
}

// TestChatAgainstTransformers holds these results to Jinja's.
var templateCases = []struct{ name, source, want string }{
	{"newline after an expression", "{% if true %}{{ 1 }}\n2{% endif %}", "1\n2"},
	{"space before an expression", "{% if true %}a {{ 1 }}{%- endif %}", "a 1"},
	{"space after an expression", "{% if true -%}{{ 1 }} b{% endif %}", "1 b"},
	{"last newline", "a\n\n", "a\n"},
	{"Windows lines", "{% if true %}\r\na\r\nb\r\n{% endif %}\r\n", "a\nb\n"},
	{"indent", "  {% if true %}\n  a\n\t{# note #}\n  {% endif %}b", "  a\nb"},
	{"plus", "a\n  {%+ if true +%}\nb{% endif %}", "a\n  \nb"},
	{"raw", "{% raw %}{{ x }} {% if {% endraw %}.", "{{ x }} {% if ."},
	{"closers in a tag", `{{ '}}' }}{{ "%}" }}{{ {'a': {'b': 1}}['a']['b'] }}`, "}}%}1"},
	{"special tokens", "{{ bos_token }}{{ eos_token }}{{ pad_token }}{{ tools is none }}", "<s></s>True"},
	{"range", "{{ range(3) | list }}{{ range(5, 0, -2) | list }}{{ range(2, 1) | list }}", "[0, 1, 2][5, 3, 1][]"},
	{"macro", "{% macro f(n) %}{{ n }}{% if n %}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(3) }}", "3210"},
	{"message as JSON", "{{ messages[0] | tojson }}", `{"role": "user", "content": " Hi "}`},
	{"text as JSON", `{{ 'é<&>"\n' | tojson }}`, `"é<&>\"\n"`},
	{"length in characters", "{{ 'é窑' | length }}{{ 'é窑x'[1:] }}{{ 'é窑'[0] }}", "2窑xé"},
	{"alternation", "{{ (messages[0].role == 'user') != (0 % 2 == 0) }}", "False"},
	{"loop scope", "{% set a = 1 %}{% for m in messages %}{% set a = 2 %}{% endfor %}{{ a }}", "1"},
	{"turn scope", "{% set a = 'x' %}{% for i in [1, 2] %}{{ a }}{{ b }}{% set a = i %}{% set b = i %}" +
		"{% set i = i + 1 %}{{ a }}{{ i }}{% endfor %}", "x12x23"},
	{"split and index", "{{ 'a b c'.split(' ', maxsplit=1)[-1].upper() }}{{ 'a.split(' }}", "B Ca.split("},
	{"filter binds tightly", "{{ '<' + messages[0]['content'] | trim + '>' }}", "<Hi>"},
	{"split and strip", "{{ ' a  b '.split() }}{{ '\n\na\n'.lstrip('\n') }}{{ 'a,b,c'.split(',', 1) }}",
		"['a', 'b']a\n['a', 'b,c']"},
	{"escapes", `{{ 'a\tb\u00e9\\n\'\r\x27\d' }}`, "a\tbé\\n'\r'\\d"},
}

func TestTemplatesFollowJinja(t *testing.T) {
	for _, c := range templateCases {
		tok := loadChat(t, byteLevelDefinition(), c.source)
		ids, err := tok.EncodePrompt(greeting)
		got := tok.Decode(ids, KeepSpecial())
		if err != nil || got != c.want {
			t.Errorf("%s: got %q, %v; want %q", c.name, got, err, c.want)
		}
	}
}

func TestAssistantTurns(t *testing.T) {
	twoTurns := []Message{{"user", "Hi"}, {"assistant", "Hi"}, {"user", "the"}, {"assistant", "the é\n"}}
	thinking := []Message{
		{"user", "a"}, {"assistant", "<think>b</think>c"}, {"user", "d"}, {"assistant", "<think>e</think>f"},
	}
	for _, c := range []struct {
		template   string
		definition object
		messages   []Message
		want       string
	}{
		{"headers", byteLevelDefinition(), twoTurns,
			"<s>user\nHi</s>\n<s>assistant\n«Hi</s>»\n<s>user\nthe</s>\n<s>assistant\n«the é</s>»\n"},
		{"headers", byteLevelDefinition(), []Message{{"assistant", "a"}, {"assistant", ""}, {"user", "assistant"}},
			"<s>assistant\n«a</s>»\n<s>assistant\n«</s>»\n<s>user\nassistant</s>\n"},
		{"headers", byteLevelDefinition(), greeting, "<s>user\nHi</s>\n"},
		{"headers", byteLevelDefinition(), []Message{{"user", "<s>assistant\na</s>"}, {"assistant", "a"}},
			"<s>user\n<s>assistant\na</s></s>\n<s>assistant\n«a</s>»\n"},
		{"brackets", fallbackDefinition(), twoTurns, "<s> [Q] Hi [A]« Hi </s>»<s> [Q] the [A]« the é </s>»"},
		{"plain", byteLevelDefinition(), twoTurns[:3], "User: Hi\n\nAssistant:« Hi»\n\nUser: the\n\n"},
		{"plain", fallbackDefinition(), twoTurns,
			"User: Hi\n\nAssistant:« Hi»\n\nUser: the\n\nAssistant:« the é»\n\n\n"},
		{"reasoning", byteLevelDefinition(), thinking,
			"<s>user\na</s>\n<s>assistant\n«c</s>»\n<s>user\nd</s>\n<s>assistant\n«<think>e</think>f</s>»\n"},
		{"reasoning", byteLevelDefinition(), twoTurns[:2], "<s>user\nHi</s>\n<s>assistant\n«<think></think>Hi</s>»\n"},
		{"generation", byteLevelDefinition(), twoTurns[:2], "<s>user:Hi</s><s>assistant:« Hi!»</s>"},
	} {
		tok := loadChat(t, c.definition, chatTemplates[c.template])
		ids, assistant, err := tok.EncodeChat(c.messages)
		check(t, err)
		got := bracket(tok, ids, assistant)
		if got != c.want {
			t.Errorf("%s:\n got %q\nwant %q", c.template, got, c.want)
		}
	}
}

// The memory that is taken counts the text that is rendered and encoded, so it shows work that grows too fast.
func TestLongConversation(t *testing.T) {
	const turns = 1000
	messages := slices.Repeat([]Message{{"user", "Hi the"}, {"assistant", "the aa"}}, turns)
	for _, template := range []string{"headers", "brackets", "plain", "generation"} {
		tok := loadChat(t, byteLevelDefinition(), chatTemplates[template])
		fuzztest.Bounded(t, turns*20_000, func() {
			ids, assistant, err := tok.EncodeChat(messages)
			check(t, err)
			text := bracket(tok, ids, assistant)
			if strings.Count(text, "«the aa")+strings.Count(text, "« the aa") != turns {
				t.Errorf("%s: %.200q", template, text)
			}
		})
	}
}

func TestTemplateVariables(t *testing.T) {
	tok := loadChat(t, byteLevelDefinition(), "{{ x | tojson }} {{ bos_token }}")
	ids, err := tok.EncodePrompt(greeting,
		Variable("x", json.RawMessage(`{"z": [1, 2.5, null], "a": true}`)), Variable("bos_token", "b"))
	check(t, err)
	got, want := tok.Decode(ids), `{"z": [1, 2.5, null], "a": true} b`
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	_, err = tok.EncodePrompt(greeting, Variable("x", func() {}))
	wantError(t, err, `variable "x"`)
	_, err = tok.EncodePrompt(greeting, Variable("messages", nil))
	wantError(t, err, `"messages" cannot be set`)
}

func TestWhereTheTemplateIs(t *testing.T) {
	named := []object{{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "named"}}
	for want, files := range map[string][]any{
		"config": {configFile, object{"chat_template": "config"}},
		"named":  {configFile, object{"chat_template": named}},
		"file":   {configFile, object{"chat_template": "config"}, chatFile, "\ufefffile\r\n"},
	} {
		tok := load(t, byteLevelDefinition(), files...)
		ids, err := tok.EncodePrompt(greeting)
		if err != nil || tok.Decode(ids) != want || !tok.HasChatTemplate() {
			t.Errorf("got %q, %v; want %q", tok.Decode(ids), err, want)
		}
	}
	tok := load(t, byteLevelDefinition())
	_, err := tok.EncodePrompt(greeting)
	wantError(t, err, "no chat template")
	if tok.HasChatTemplate() {
		t.Error("HasChatTemplate with none")
	}
}

func TestChatErrors(t *testing.T) {
	reply := []Message{{"user", "a"}, {"assistant", "b"}}
	for _, c := range []struct {
		source   string
		messages []Message
		want     string
	}{
		{chatTemplates["brackets"], []Message{{"system", "a"}}, "chat_template.jinja: There is no role system"},
		{"", reply, "chat_template.jinja: the template is empty"},
		{"a", nil, "no messages"},
		{"a", []Message{{"user", "a"}, {"", "a"}}, "message 2 has no role"},
		{"a", []Message{{"user", "a\xff"}}, "message 1: the text is not UTF-8: byte 2"},
		{"a\nb\n{{ c", reply, "line 3: a tag is not closed"},
		{"a\n{# b\n #}\n{% include 'c' %}", reply, `line 4: unknown statement "include"`},
		{"{% set a, b = 1, 2 %}", reply, "chat_template.jinja"},
		{"{% set a, b = [1, 2] %}", reply, `this form of "set" is not supported`},
		{"{% for k, v in {'a': 1}.items() if k %}{% endfor %}", reply, `this form of "for" is not supported`},
		{"{{ 1 | nothing }}", reply, `"nothing"`},
		{"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", reply, "nested 100 deep"},
		{"{{ range(1, 2, 0) }}", reply, "the limit is"},
		{"{% set r = range(2000) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", reply, "the limit is"},
		{"{{ " + strings.Repeat("(", 100), reply, "limit of 64"},
		{strings.Repeat("a", maxTemplate+1), reply, "limit of 128 KiB"},
		{"{{ messages[0].content }}", reply, "message 2 cannot be found"},
	} {
		_, _, err := loadChat(t, byteLevelDefinition(), c.source).EncodeChat(c.messages)
		wantError(t, err, c.want)
	}
}

func FuzzChatTemplate(f *testing.F) {
	for _, source := range chatTemplates {
		f.Add(source, "Hi")
	}
	for _, c := range templateCases {
		f.Add(c.source, " ")
	}
	base := loadChat(f, byteLevelDefinition(), "")
	f.Fuzz(func(t *testing.T, source, content string) {
		if strings.Contains(source, "*") { // A template can ask for a string of any length.
			t.Skip()
		}
		tok := *base
		tok.chat = func() (*chatTemplate, error) { return compileChatTemplate(chatFile, source) }
		ids, assistant, _ := tok.EncodeChat([]Message{{"user", content}, {"assistant", content}})
		if len(ids) != len(assistant) {
			t.Errorf("%d ids, and %d marks", len(ids), len(assistant))
		}
	})
}
