package explain

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/gpuvalidate/gpuvalidate/checks/cause"
	"github.com/gpuvalidate/gpuvalidate/internal/testbed/need"
)

type fieldCase struct {
	ID, Source, Log string
	Cause           cause.ID
}

func sharedCases(t testing.TB) (cases []fieldCase) {
	t.Helper()
	data, err := os.ReadFile(need.Shared(t, "cases/explain.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	for row := range bytes.Lines(data) {
		var c fieldCase
		if err := json.Unmarshal(row, &c); err != nil {
			t.Fatal(err)
		}
		cases = append(cases, c)
	}
	return cases
}

// reportsIn reads logs that each follow a line "== CAUSE SOURCE". The cause is "none" for a
// harmless log, and "open" for a failure whose log does not show why.
func reportsIn(t testing.TB, path string) (cases []fieldCase) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, report := range strings.Split("\n"+string(data), "\n== ")[1:] {
		head, log, _ := strings.Cut(report, "\n")
		id, source, _ := strings.Cut(head, " ")
		cases = append(cases, fieldCase{Source: source, Log: log, Cause: cause.ID(id)})
	}
	return cases
}

var reportFiles = flag.String("reports", "testdata/reports-*.txt", "the files of labelled logs to score")

func batches(t testing.TB) []string {
	t.Helper()
	paths, err := filepath.Glob(*reportFiles)
	if err != nil || len(paths) == 0 {
		t.Fatal("no reports", err)
	}
	return paths
}

func score(t *testing.T, cases []fieldCase) {
	right, quiet := 0, 0
	for _, c := range cases {
		if c.Cause == "none" {
			quiet++
		}
		if got := firstCause(read(t, c.Log).Explain()); got == c.Cause || got == "none" && c.Cause == "open" {
			right++
		} else {
			t.Errorf("%s %s: %s, want %s\n%s", c.ID, c.Source, got, c.Cause, c.Log)
		}
	}
	t.Logf("%d of %d right; %d are harmless", right, len(cases), quiet)
}

func TestSharedCasesGiveTheirCauseFirst(t *testing.T) { score(t, sharedCases(t)) }

func TestPublicReportsGiveTheirCauseFirst(t *testing.T) {
	for _, path := range batches(t) {
		t.Run(filepath.Base(path), func(t *testing.T) { score(t, reportsIn(t, path)) })
	}
}

func eachLine(change func(i int, line string) string) func(string) string {
	return func(log string) string {
		lines := strings.Split(log, "\n")
		for i, line := range lines {
			lines[i] = change(i, line)
		}
		return strings.Join(lines, "\n")
	}
}

func prefixed(format string) func(string) string {
	return eachLine(func(i int, line string) string { return fmt.Sprintf(format, i%50+10) + line })
}

func cutAt(width int) func(string) string {
	return eachLine(func(_ int, line string) string {
		var out string
		for ; len(line) > width; line = line[width:] {
			out += line[:width] + "\n"
		}
		return out + line
	})
}

func wrappedAt(width int, indent string) func(string) string {
	return eachLine(func(_ int, line string) string {
		var out string
		for len(line) > width && strings.LastIndexByte(line[:width+1], ' ') > len(indent) {
			at := strings.LastIndexByte(line[:width+1], ' ')
			out, line = out+line[:at]+"\n", indent+line[at+1:]
		}
		return out + line
	})
}

func asJSON(s string) string {
	data, _ := json.Marshal(s)
	return string(data)
}

func gzipped(log string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(log))
	_ = w.Close()
	return out.String()
}

func utf16(order unicode.Endianness, mark unicode.BOMPolicy) func(string) string {
	return func(log string) string {
		out, _ := unicode.UTF16(order, mark).NewEncoder().String(log)
		return out
	}
}

func disguises() map[string]func(string) string {
	docker := eachLine(func(_ int, line string) string {
		return `{"log":` + asJSON(line+"\n") + `,"stream":"stderr","time":"2025-03-04T09:12:01.123456789Z"}`
	})
	colour := eachLine(func(_ int, line string) string {
		return "\x1b[1;31m" + strings.ReplaceAll(line, " ", "\x1b[0m \x1b[38;5;12m") + "\x1b[K"
	})
	return map[string]func(string) string{
		"colour":        colour,
		"times":         prefixed("2025-03-04T09:12:%d.123Z "),
		"ranks":         prefixed("[rank%d]: "),
		"compose":       prefixed("trainer-%d  | "),
		"cri":           prefixed("2025-03-04T09:12:%d.123456789Z stderr F "),
		"docker":        docker,
		"coloured JSON": func(log string) string { return docker(colour(log)) },
		"one record":    func(log string) string { return `{"level": "error", "message": ` + asJSON(log) + `}` },
		"syslog": func(log string) string {
			return "Mar  4 09:12:01 node-a job[12]: " + strings.ReplaceAll(log, "\n", "#012")
		},
		"CRLF":           func(log string) string { return strings.ReplaceAll(log, "\n", "\r\n") },
		"cut at 80":      cutAt(80),
		"cut at 61":      cutAt(61),
		"wrapped at 72":  wrappedAt(72, ""),
		"wrapped at 50":  wrappedAt(50, "    "),
		"wrapped, ranks": func(log string) string { return prefixed("[rank%d]: ")(wrappedAt(80, "")(log)) },
		"wrapped, JSON":  func(log string) string { return docker(cutAt(80)(log)) },
		"UTF-16":         utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":       utf16(unicode.BigEndian, unicode.IgnoreBOM),
		"gzip":           gzipped,
		"progress bar":   func(log string) string { return strings.Repeat(" 12%|##  | 12/100\r", 20000) + log },
		"long line":      func(log string) string { return strings.Repeat("x", 300_000) + "\n" + log },
		"hole":           func(log string) string { return strings.Repeat("\x00", 20000) + log },
	}
}

func TestDisguisedLogsGiveTheSameAnswer(t *testing.T) {
	answer := func(t *testing.T, log string) string {
		r := read(t, log).Explain()
		if len(r.Diagnoses) == 0 {
			return "none"
		}
		return fmt.Sprint(r.Diagnoses[0].Cause, " ", r.Diagnoses[0].Kind, " ", r.Diagnoses[0].Blame)
	}
	check := func(t *testing.T, cases []fieldCase) {
		for _, c := range cases {
			want := answer(t, c.Log)
			for name, disguise := range disguises() {
				if got := answer(t, disguise(c.Log)); got != want {
					t.Errorf("%s %s, %s: %s, want %s", c.ID, c.Source, name, got, want)
				}
			}
		}
	}
	t.Run("shared", func(t *testing.T) { check(t, sharedCases(t)) })
	t.Run("planted", func(t *testing.T) { check(t, reportsIn(t, "testdata/planted.txt")) })
	t.Run("reports", func(t *testing.T) {
		for _, path := range batches(t) {
			check(t, reportsIn(t, path))
		}
	})
}

func TestNoiseAndOtherRanksDoNotHideTheCause(t *testing.T) {
	score(t, reportsIn(t, "testdata/long-logs.txt"))
}

// plant.sh made these logs on an H200, so their causes are known, and none is an excerpt.
func TestPlantedFailuresGiveTheirCauseFirst(t *testing.T) {
	score(t, reportsIn(t, "testdata/planted.txt"))
}
