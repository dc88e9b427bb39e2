package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/testenv"
)

// typist is a zsh program. It starts a shell on a terminal, loads the script, and types each line and a tab. It then
// has the shell print the line as it has become.
const typist = `
zmodload zsh/zpty
zpty shell $1
zpty -w shell $2
shift 2
for line; do zpty -w shell $line$'\t\C-aecho GOT$((1+1)) '; done
zpty -w shell exit
zpty -r shell`

func TestCompletionInShells(t *testing.T) {
	if testing.Short() {
		t.Skip("starts three shells")
	}
	cases := [][2]string{
		{"kiln trai", "kiln train"},
		{"kiln help pre", "kiln help predict"},
		{"kiln train --learn-r", "kiln train --learn-rate"},
		{"kiln train --out x --tuning de", "kiln train --out x --tuning deterministic"},
		{"kiln demo --precision=b", "kiln demo --precision=bf16"},
		{"kiln train --network resnet5", "kiln train --network resnet50"},
		{"kiln train --network fea", "kiln train --network feats.scp"},
		{"kiln bench gp", "kiln bench gpt2:bf16"},
		{"kiln bench lstm:t", "kiln bench lstm:tf32"},
		{"kiln completion f", "kiln completion fish"},
		{"kiln nnet-forward --apply", "kiln nnet-forward --apply-log="},
		{"kiln info fea", "kiln info feats.scp"},
		{"kiln eval --network ", "kiln eval --network feats.scp"},
		{"kiln eval --network=fea", "kiln eval --network=feats.scp"},
		{"kiln eval --data scp:fea", "kiln eval --data scp:feats.scp"},
	}
	zsh, dir := testenv.Program(t, "shells", "zsh"), t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "feats.scp"), nil, 0o666); err != nil {
		t.Fatal(err)
	}
	run := func(t *testing.T, program string, args ...string) string {
		cmd := exec.Command(program, args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "HOME="+t.TempDir(), "TERM=xterm")
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return string(out)
	}
	for shell, start := range map[string][]string{
		"bash": {"bash --norc --noprofile", `eval "$(kiln completion bash)"`},
		"zsh":  {"zsh -f", `bindkey -e; autoload compinit; compinit -D -u; eval "$(kiln completion zsh)"`},
	} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			testenv.Program(t, "shells", shell)
			args := append([]string{"-fc", typist, "typist"}, start...)
			for _, c := range cases {
				args = append(args, c[0])
			}
			screen := run(t, zsh, args...)
			for _, c := range cases {
				if !strings.Contains(screen, "GOT2 "+c[1]+"\r\n") {
					t.Fatalf("%q did not become %q:\n%q", c[0], c[1], screen)
				}
			}
		})
	}
	t.Run("fish", func(t *testing.T) {
		t.Parallel()
		args := []string{
			"--no-config", "-c", `kiln completion fish | source; for line in $argv; echo (complete -C $line); end`,
		}
		for _, c := range cases {
			args = append(args, c[0])
		}
		lines := strings.Split(run(t, testenv.Program(t, "shells", "fish"), args...), "\n")
		for i, c := range cases {
			if word, _, _ := strings.Cut(lines[i], "\t"); !strings.HasSuffix(c[1], " "+word) {
				t.Errorf("%q offers %q, want %q", c[0], lines[i], c[1])
			}
		}
	})
}
