package explain

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpuvalidate/gpuvalidate/checks/cause"
)

// maxQuotes is how many lines are shown for one cause.
const maxQuotes = 6

// sighting is one match of a rule.
type sighting struct {
	reading
	rule   *rule
	values facts
	quotes []quote
	// index counts the unfolded lines of the file.
	file, index int
	time        time.Time
}

// facts are values that patterns captured, by the name of their group.
type facts map[string]string

// learn adds the values that f lacks.
func (f facts) learn(more facts) {
	for name, value := range more {
		if f[name] == "" {
			f[name] = value
		}
	}
}

// distance is how far from the root a sighting is. Within a rank, two causes come last: most faults of the
// driver hide the GPU too, and a libcuda that was upgraded under the module is refused as forward compatibility.
func (s sighting) distance() int {
	if s.cause == cause.NoVisibleDevice || s.cause == cause.ForwardCompat {
		return 2*int(s.rank) + 1
	}
	return 2 * int(s.rank)
}

func (s sighting) sameLine(other sighting) bool {
	return s.file == other.file && s.index < other.index+len(other.quotes) && other.index < s.index+len(s.quotes)
}

// standing returns the sightings that nothing else in the log overrules: the nearest to the root first, then the earliest.
func (l *Log) standing() []sighting {
	present := map[string]bool{}
	byFile := map[int][]sighting{}
	for _, s := range l.sightings {
		present[s.id], byFile[s.file] = true, append(byFile[s.file], s)
	}
	holds := func(name string) bool { return present[name] }
	seen := slices.DeleteFunc(slices.Clone(l.sightings), func(s sighting) bool {
		return !s.rule.applies(holds) ||
			slices.ContainsFunc(byFile[s.file], func(other sighting) bool { return s.sameLine(other) && overrules(other, s, holds) })
	})
	slices.SortStableFunc(seen, func(a, b sighting) int {
		// On one line the order of the rules decides, since a prefix can change that in which their keys are met.
		return cmp.Or(a.distance()-b.distance(), a.file-b.file, a.index-b.index, a.rule.index-b.rule.index)
	})
	if len(seen) > 0 && seen[0].rank < loose {
		seen = slices.DeleteFunc(seen, func(s sighting) bool { return s.rank == loose })
	}
	for start := 0; start < len(seen); {
		end := start + 1
		for end < len(seen) && seen[end].distance() == seen[start].distance() {
			end++
		}
		byClock(seen[start:end])
		start = end
	}
	return seen
}

// applies reports whether the logs meet the rule's with and without.
func (r *rule) applies(holds func(string) bool) bool {
	return (len(r.with) == 0 || slices.ContainsFunc(r.with, holds)) && !slices.ContainsFunc(r.without, holds)
}

// overrules reports whether a is the better reading of a line that b is on too.
func overrules(a, b sighting, holds func(string) bool) bool {
	switch {
	case a.rule == b.rule || a.rank == fact || b.rank >= harmless:
		return false
	case !a.rule.applies(holds):
		return false
	case b.rank == loose:
		// A symptom's rule says that its line shows no cause, but an exception or a status may come with any words.
		return a.rank == harmless || a.rank == unexplained && a.rule.knowsMessage() && a.id != "python-exception"
	case a.rank == harmless:
		// A row of the table says only that a status is harmless alone; a rule knows the whole message.
		return a.rule.knowsMessage()
	case b.rule.numbered() && b.rule.table != "xid" && a.rule.listed:
		// CUDA 10.1 renumbered its errors, so the words are the safer guide.
		return true
	}
	return b.rank == unexplained && a.rank < unexplained && a.rank != loose
}

// byClock interleaves the files by their lines' times, where every file has some. Within a file, its order stands.
func byClock(seen []sighting) {
	earliest := map[int]time.Time{}
	for _, s := range seen {
		if earliest[s.file].IsZero() {
			earliest[s.file] = s.time
		}
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(earliest)), time.Time.IsZero) {
		slices.SortStableFunc(seen, func(a, b sighting) int { return earliest[a.file].Compare(earliest[b.file]) })
	}
}

func (l *Log) diagnoses(seen []sighting, known facts) []Diagnosis {
	list := []Diagnosis{}
	for _, first := range seen {
		if first.rank >= unexplained || slices.ContainsFunc(list, func(d Diagnosis) bool { return d.Cause == first.cause }) {
			continue
		}
		same := slices.DeleteFunc(slices.Clone(seen), func(s sighting) bool { return s.cause != first.cause })
		// Of the messages for one cause, the first that has numbers or its own words says most.
		best := first
		if i := slices.IndexFunc(same, func(s sighting) bool { return s.rank == first.rank && s.rule.knowsMessage() }); i >= 0 {
			best = same[i]
		}
		values := facts{}
		for _, s := range append([]sighting{best}, same...) {
			if s.rule != best.rule || len(values) == 0 || s.sameLine(best) {
				values.learn(s.values)
			}
		}
		values.learn(known)
		for _, name := range []string{"cc", "needs"} {
			values[name] = values.capability(name).String()
		}
		entry, _ := cause.Lookup(best.cause)
		d := Diagnosis{Cause: best.cause, Blame: cmp.Or(best.blame, entry.Blame), Fix: cmp.Or(best.fix, entry.Fix), rank: best.rank}
		d.Message = quoted(cmp.Or(best.summary(values), strings.TrimSuffix(entry.Meaning, ".")), same)
		advise(&d, values, l.tables)
		if d.rank == loose {
			d.Summary += " (going by the wording: this exact message is not known)"
		}
		if len(list) > 0 && follows(d, list[0]) {
			d.Follows = list[0].Cause
		}
		list = append(list, d)
	}
	return list
}

// follows reports whether d is what the root cause would bring about. Otherwise it is a second problem.
func follows(d, first Diagnosis) bool {
	switch {
	case d.rank == vague:
		return first.rank < vague
	case d.Cause == cause.DriverTooOld && first.rank == root:
		// The runtime says so of a driver that is absent too.
		return first.Cause == cause.DriverNotLoaded || first.Cause == cause.ContainerToolkitMissing
	case first.rank == fault:
		return d.rank != warning && d.Blame == cause.Host || d.Cause == cause.IllegalAddress || d.Cause == cause.LaunchTimeout || d.Cause == cause.DeviceBusy
	}
	return first.Cause == cause.DeviceSideAssert && d.Cause == cause.IllegalAddress
}

func (r reading) summary(values facts) string {
	for _, summary := range r.summaries {
		complete := true
		for _, part := range strings.Split(summary, "{")[1:] {
			name, _, _ := strings.Cut(part, "}")
			complete = complete && values[name] != ""
			summary = strings.Replace(summary, "{"+name+"}", values[name], 1)
		}
		if complete {
			return summary
		}
	}
	return ""
}

// quoted shows the first sighting of each message, in the order of the log.
func quoted(summary string, seen []sighting) Message {
	var chosen []sighting
	for _, s := range seen {
		if len(chosen) < maxQuotes && !slices.ContainsFunc(chosen, func(c sighting) bool { return c.id == s.id }) {
			chosen = append(chosen, s)
		}
	}
	m := Message{Summary: summary}
	var shown []quote
	for _, s := range chosen {
		for _, q := range s.quotes {
			if len(shown) < maxQuotes && !slices.Contains(shown, q) {
				shown = append(shown, q)
			}
		}
	}
	slices.SortStableFunc(shown, func(a, b quote) int { return cmp.Or(strings.Compare(a.File, b.File), a.Line-b.Line) })
	for _, q := range shown {
		m.Lines, m.Places = append(m.Lines, q.text), append(m.Places, q.Place)
	}
	return m
}

// messages lists the sightings of a rank that has no causes, each kind once.
func messages(seen []sighting, of rank) []Message {
	list := []Message{}
	listed := map[string]bool{}
	for _, s := range seen {
		if s.rank == of && !listed[s.id] {
			listed[s.id] = true
			list = append(list, quoted(s.summary(s.values), []sighting{s}))
		}
	}
	return list
}
