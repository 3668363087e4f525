package explain

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/gpuvalidate/gpuvalidate/checks/cause"
)

//go:embed rules
var ruleFiles embed.FS

// rank says how near to the root a message is. A lower one explains a higher one.
type rank int

const (
	fault       rank = iota // the hardware failed, which brings about any other error
	root                    // says why other errors happened
	failure                 // an error that names its cause
	vague                   // names a cause, but other causes bring it about too
	loose                   // says a cause in words that no other rule knows, as the log ends
	warning                 // names a cause, and the program went on
	unexplained             // a failure that names no cause
	harmless
	fact // gives a version or a condition for other rules
)

var rankNames = []string{"fault", "root", "error", "vague", "loose", "warning", "symptom", "harmless", "fact"}

// reading is what a message means.
type reading struct {
	id    string
	rank  rank
	cause cause.ID
	blame cause.Blame
	// summaries are tried in order; the first whose {values} are all known is used.
	summaries []string
	fix       string
}

// rule is one stanza of rules/*.rules, or one row of errors.tsv. rules/README.md has the format.
type rule struct {
	reading
	index    int
	patterns []*pattern
	unless   []*pattern
	// with and without name rules or causes, of which one must be, and none may be, in the log.
	with, without []string
	// ending marks a message that a job may well survive, so that it counts only near the end of its file.
	ending bool
	// table is where the number that a pattern captures is looked up.
	table string
	// listed marks a row of errors.tsv.
	listed bool
	// tests must give the rule's answer, and quiet logs no cause at all.
	tests, quiet []string
}

func (r *rule) ofTail() bool { return r.rank == loose || r.ending }

func (r *rule) numbered() bool { return r.table != "" }

// knowsMessage reports whether a rule reads a program's own words, and not just a status from a table.
func (r *rule) knowsMessage() bool { return !r.listed && !r.numbered() }

// pattern is a regular expression over a view, compiled when one of its keys is first seen.
type pattern struct {
	rule     *rule
	keys     []string
	compiled func() *regexp.Regexp
	// near must all match within the same message, before the match or after it.
	near []*pattern
	// notBefore has the continuations that make a match the start of another error's name or message.
	notBefore []string
}

// index finds the patterns that may match a line.
type index struct {
	// patterns is by key, so one with several keys is in it several times.
	patterns []*pattern
	keys     *keyFinder
}

func newIndex(rules []*rule, wanted func(*rule) bool) (x index) {
	var keys []string
	for _, r := range rules {
		for _, p := range r.patterns {
			for _, key := range p.keys {
				if wanted(r) {
					x.patterns, keys = append(x.patterns, p), append(keys, key)
				}
			}
		}
	}
	x.keys = newKeyFinder(keys)
	return x
}

type rulebook struct {
	rules []*rule
	// Loose and ending rules are tried only on the end of a file, so their keys may be everyday words.
	stream, tail index
	codes        map[code]*rule
	words        vocabulary
}

var loadRulebook = sync.OnceValue(func() *rulebook {
	book, err := readRulebook(ruleFiles)
	if err != nil {
		panic("explain: an embedded rule is malformed: " + err.Error())
	}
	return book
})

func readRulebook(files fs.FS) (*rulebook, error) {
	book := &rulebook{codes: map[code]*rule{}, words: vocabulary{}}
	// The patterns are well formed.
	vocabularies, _ := fs.Glob(files, "rules/*.words")
	rules, _ := fs.Glob(files, "rules/*.[rt]*")
	for _, name := range slices.Concat(vocabularies, rules) {
		data, err := fs.ReadFile(files, name)
		switch {
		case err != nil:
		case strings.HasSuffix(name, ".words"):
			err = book.words.add(string(data))
		case strings.HasSuffix(name, ".rules"):
			err = book.addRules(string(data))
		case strings.HasSuffix(name, ".tsv"):
			err = book.addErrors(string(data))
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	for i, r := range book.rules {
		r.index = i
	}
	book.stream = newIndex(book.rules, func(r *rule) bool { return !r.ofTail() })
	book.tail = newIndex(book.rules, func(r *rule) bool { return r.ofTail() })
	return book, nil
}

func (b *rulebook) addRules(data string) error {
	var r *rule
	for text := range strings.Lines(data) {
		text = strings.TrimSpace(text)
		field, value, _ := strings.Cut(text, " ")
		var err error
		switch {
		case text == "" || text[0] == '#':
		case field == "rule":
			r = &rule{}
			b.rules = append(b.rules, r)
			err = r.setHead(strings.Fields(value))
		case r == nil:
			err = errors.New("no rule has begun")
		default:
			err = r.set(field, value, b.words)
		}
		if err != nil {
			return fmt.Errorf("%q: %w", text, err)
		}
	}
	return nil
}

// setHead takes an id, a rank, and then a cause and a blame where there are any.
func (r *rule) setHead(words []string) error {
	words = append(words, "", "", "", "")
	r.id, r.rank, r.cause, r.blame = words[0], rank(slices.Index(rankNames, words[1])), cause.ID(words[2]), cause.Blame(words[3])
	if _, known := cause.Lookup(r.cause); r.rank < 0 || known != (r.rank < unexplained) && (known || r.rank != loose) {
		return errors.New("the rank is unknown, or does not go with the cause")
	}
	return nil
}

func (r *rule) set(field, value string, words vocabulary) error {
	switch field {
	case "match":
		return r.addPattern(value, words)
	case "unless":
		source, err := words.expand(value)
		r.unless = append(r.unless, r.newPattern(source))
		return err
	case "with":
		r.with = strings.Fields(value)
	case "without":
		r.without = strings.Fields(value)
	case "ending":
		r.ending = true
	case "table":
		r.table = value
	case "say":
		r.summaries = append(r.summaries, value)
	case "fix":
		r.fix = value
	case "test":
		r.tests = append(r.tests, strings.ReplaceAll(value, " // ", "\n"))
	case "quiet":
		r.quiet = append(r.quiet, strings.ReplaceAll(value, " // ", "\n"))
	default:
		return errors.New("unknown field")
	}
	return nil
}

func (r *rule) newPattern(source string, keys ...string) *pattern {
	return &pattern{rule: r, keys: keys, compiled: sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(source) })}
}

// addPattern takes an expression that has a key, and after each && one that must match near it.
func (r *rule) addPattern(text string, words vocabulary) error {
	source, err := words.expand(text)
	if err != nil {
		return err
	}
	parts := strings.Split(source, "&&")
	least := shortestKey
	if r.rank == loose {
		least = shortestLooseKey
	}
	keys, err := keysOf(parts[0], least)
	p := r.newPattern(parts[0], keys...)
	for _, part := range parts[1:] {
		p.near = append(p.near, r.newPattern(part))
	}
	r.patterns = append(r.patterns, p)
	return err
}
