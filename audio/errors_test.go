package audio

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/testenv"
)

func TestWhatIsNotAudio(t *testing.T) {
	_ = refused(t, nil, "the file is empty")
	_ = refused(t, []byte("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull")
	for _, file := range [][]byte{
		[]byte("<html>404</html>"), {0xff}, make([]byte, 100000), little(voice(100000, 8000, 1)),
		chunk("RIFF", []byte("WEBP")),
	} {
		err := refused(t, file, "not WAV, FLAC or MP3; if it is audio, convert it: ffmpeg")
		if !errors.Is(err, ErrFormat) {
			t.Errorf("%v does not match ErrFormat", err)
		}
	}
}

func TestFFmpegLine(t *testing.T) {
	for _, c := range [][3]string{
		{"linux", "data/a.m4a", "-i data/a.m4a -vn data/a.flac"},
		{"linux", "a.FLAC", "-i a.FLAC -vn a-converted.flac"},
		{"linux", "v1.2/a", "-i v1.2/a -vn v1.2/a.flac"},
		{"linux", "Bo's talk.ogg", `-i 'Bo'\''s talk.ogg' -vn 'Bo'\''s talk.flac'`},
		{"linux", "-y.ogg", "-i ./-y.ogg -vn ./-y.flac"},
		{"linux", "at 10:30.ogg", "-i './at 10:30.ogg' -vn './at 10:30.flac'"},
		{"linux", "", "-i INPUT -vn OUTPUT.flac"},
		{"linux", "a\x1b[2J.ogg", "-i INPUT -vn OUTPUT.flac"},
		{"windows", `a b\c.wma`, `-i "a b\c.wma" -vn "a b\c.flac"`},
		{"windows", `%PATH%.wma`, "-i INPUT -vn OUTPUT.flac"},
	} {
		if got := ffmpegLine("", c[1], c[0]); got != "ffmpeg "+c[2] {
			t.Errorf("%q on %s: %s, want %s", c[1], c[0], got, c[2])
		}
	}
	if _, err := NewReader(pipe(nil), "a\nb"); err == nil || !strings.HasPrefix(err.Error(), `"a\nb": `) {
		t.Errorf("a name with a line break: %v", err)
	}
}

func TestShellsReadAQuotedNameBack(t *testing.T) {
	for _, shell := range []string{"bash", "zsh", "fish"} {
		t.Run(shell, func(t *testing.T) {
			program := testenv.Program(t, "shells", shell)
			for _, name := range []string{
				"a b", "it's", `a\'; echo b\`, "$(echo a) `echo b` $HOME", `~/*?{a,b}"!#&|`, "=é",
			} {
				got := must(exec.Command(program, "-c", "printf %s "+shellQuote(name, "linux")).Output())
				if string(got) != name {
					t.Errorf("%q was read as %q", name, got)
				}
			}
		})
	}
}
