// Package explain names the root cause in the log of a failed job.
//
// Text flows one way: open decodes it, unfolder turns it into plain lines,
// keyFinder picks the few lines that may matter, window tries the rules on
// those, and rank orders what they saw.
package explain

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gpuvalidate/gpuvalidate/checks"
	"github.com/gpuvalidate/gpuvalidate/checks/cause"
	"github.com/gpuvalidate/gpuvalidate/matrices"
)

// Result is what some logs show.
type Result struct {
	Schema int `json:"schema"`
	// Diagnoses has the root cause first.
	Diagnoses []Diagnosis `json:"diagnoses"`
	// Symptoms are failures that do not name a cause by themselves.
	Symptoms []Message `json:"symptoms"`
	Harmless []Message `json:"harmless"`
	// Next is the step to take when there is no diagnosis.
	Next string `json:"next,omitzero"`
	// Notes say where the input was not read in full.
	Notes []string `json:"notes,omitzero"`
}

// Diagnosis is one cause, and the lines that show it.
type Diagnosis struct {
	Cause cause.ID    `json:"cause"`
	Blame cause.Blame `json:"blame"`
	Message
	Fix string `json:"fix"`
	// Kind tells out-of-memory apart: too-large, fragmented or other-process.
	Kind string `json:"kind,omitzero"`
	// Follows is the cause that this one is taken to be a consequence of.
	Follows cause.ID `json:"follows,omitzero"`
	// Machines has what each machine's evidence says of the cause.
	Machines []Check `json:"machines,omitzero"`

	rank rank
}

// Message is something that was recognised in a log.
type Message struct {
	Summary string   `json:"summary"`
	Lines   []string `json:"lines"`
	// Places says where each of Lines is.
	Places []Place `json:"places"`
}

// Place is a line of a file, counted from 1.
type Place struct {
	File string `json:"file"`
	Line int    `json:"line"`
}

// Log gathers what the files of one job show. Its memory does not grow with their size.
type Log struct {
	tables    *matrices.Tables
	sightings []sighting
	notes     []string
	files     int
	hasText   bool
}

// New returns an empty log. Nil tables stand for the embedded ones.
func New(tables *matrices.Tables) *Log {
	if tables == nil {
		tables = matrices.Default()
	}
	return &Log{tables: tables}
}

// Read adds a file, plain or in gzip. It refuses one that is not text.
func (l *Log) Read(name string, r io.Reader) error {
	in, err := open(r)
	if err != nil {
		return err
	}
	s := newScanner(l, name)
	l.files++
	err = readLines(in, s.add)
	s.finish()
	if errors.Is(err, io.ErrUnexpectedEOF) {
		l.notes = append(l.notes, fmt.Sprintf("%s is cut short; it was read up to the cut", name))
		return nil
	}
	return err
}

// Explain ranks what was read, and holds it against the rows of the machines that the job ran on.
func (l *Log) Explain(machines ...checks.Target) Result {
	seen := l.standing()
	r := Result{
		Schema: checks.Schema, Notes: l.notes,
		Diagnoses: l.diagnoses(seen, knownFacts(seen, machines)),
		Symptoms:  messages(seen, unexplained), Harmless: messages(seen, harmless),
	}
	r.Diagnoses = weigh(r.Diagnoses, len(r.Symptoms) > 0, machines)
	if len(r.Diagnoses) == 0 {
		r.Next = l.nextStep(seen, len(machines) > 0)
	}
	return r
}

// Diagnoser returns the function that checks.Expect takes to diagnose a program's output.
func Diagnoser(tables *matrices.Tables) func(output string) checks.Finding {
	return func(output string) checks.Finding {
		l := New(tables)
		// Output from a host is worth reading even with binary noise in it, and a string cannot fail to be read.
		s := newScanner(l, "")
		_ = readLines(buffered(strings.NewReader(output)), s.add)
		s.finish()
		for _, d := range l.Explain().Diagnoses {
			// A warning on the way does not show why the command failed, and loose words must not condemn a machine.
			if d.rank < loose {
				return checks.Finding{Cause: d.Cause, Blame: d.Blame, Summary: d.Summary, Fix: d.Fix}
			}
		}
		return checks.Finding{}
	}
}

func (l *Log) nextStep(seen []sighting, sawMachine bool) string {
	advises := func(s sighting) bool { return s.rank == unexplained && s.fix != "" }
	if i := slices.IndexFunc(seen, advises); i >= 0 {
		// A rule that knows the message has a better step than its library's usual one.
		for _, s := range seen[i:] {
			if advises(s) && s.sameLine(seen[i]) && s.rule.knowsMessage() {
				return s.fix
			}
		}
		return seen[i].fix
	}
	const again = "Run the job again with CUDA_LAUNCH_BLOCKING=1 and NCCL_DEBUG=INFO, and explain the output of every rank together with that of `sudo dmesg`"
	switch {
	case !l.hasText:
		return "The log is empty. Errors go to standard error, so capture that too, with 2>&1"
	case sawMachine:
		return again + ". `gpuvalidate run` also tests the GPUs under load"
	}
	return again + ". To check the machine, add --host or use `gpuvalidate run`"
}
