package explain

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

const (
	// longestPrefix bounds the times, hosts, ranks and container names before a message.
	longestPrefix = 160
	// A rule sees this much of the lines before and after its key's.
	reachBefore, reachAfter = 320, 900
	quoteBytes              = 700
	// nearBytes is how far from a match the parts after && may be.
	nearBytes, looseNearBytes = 100, 160
)

// sharedPrefix returns the length of what a collector put before both lines, whatever its format:
// their common start, apart from digits, up to the last place where a prefix can end.
func sharedPrefix(a, b []byte) int {
	n := min(len(a), len(b), longestPrefix)
	i := alikeBytes(a[:n], b[:n])
	if i == n && n < longestPrefix && n > narrowestWrap {
		return 0 // The line is repeated, not continued.
	}
	for ; i > 1; i-- {
		c, before := b[i-1], b[i-2]
		switch {
		case !mayEndPrefix[c]:
		case c != ' ', before == 'Z', before == 'F', before == 'P': // Z ends a time, and F or P is a container runtime's tag.
			return i
		case isDigit(before) && (i == n || !bytes.HasPrefix(b[i+1:], []byte("iB"))): // A size such as 3.94 GiB is no prefix.
			return i
		}
	}
	return 0
}

var mayEndPrefix = [256]bool{':': true, ']': true, '|': true, '>': true, ')': true, '\t': true, ' ': true}

// alikeBytes counts the bytes at the start of two texts of one length that are equal, or both digits.
func alikeBytes(a, b []byte) (i int) {
	// Eight at a time, since a log that repeats itself comes here with every line.
	const ones = 0x0101010101010101
	// above sets the top bit of each byte that is greater than limit.
	above := func(v, limit uint64) uint64 { return (v&(0x7f*ones) + (0x7f-limit)*ones | v) & (0x80 * ones) }
	for ; i+8 <= len(a); i += 8 {
		x, y := binary.LittleEndian.Uint64(a[i:]), binary.LittleEndian.Uint64(b[i:])
		if unlike := above(x^y, 0) & (above(x^'0'*ones, 9) | above(y^'0'*ones, 9)); unlike != 0 {
			return i + bits.TrailingZeros64(unlike)/8
		}
	}
	for i < len(a) && (a[i] == b[i] || isDigit(a[i]) && isDigit(b[i])) {
		i++
	}
	return i
}

// window is the lines around a key.
type window struct {
	lines  []line
	centre int
	// views has the text without the lines' shared prefixes and, since that may take too much, with them.
	views []view
	// wraps marks the lines that all but surely go on in the next.
	wraps []bool
}

// view is text as patterns see it: no white space, except one space between digits and a line
// break where a line cannot have been wrapped. So wrapping does not change it.
type view struct {
	cased, lower []byte
	// starts has the offset of each line, and skips the bytes of it that were left out.
	starts, skips []int
}

func newWindow(lines []line, centre int) *window {
	skips := make([]int, len(lines))
	for i := 1; i < len(lines); i++ {
		if before := lines[i-1].text; len(before) < pieceBytes {
			skips[i] = sharedPrefix(before, lines[i].text)
		}
	}
	w := &window{lines: lines, centre: centre, wraps: wrapsOf(lines, skips)}
	whole := w.rejoined(skips)
	w.views = []view{w.newView(whole, skips)}
	if slices.Max(skips) > 0 {
		w.views = append(w.views, w.newView(whole, make([]int, len(lines))))
	}
	return w
}

// newView takes, for each line, the whole line that it is a part of.
func (w *window) newView(whole [][]byte, skips []int) view {
	v := view{skips: skips}
	for i, l := range w.lines {
		if i > 0 && !l.continues && !w.wraps[i-1] && !mayBeWrapped(whole[i-1], whole[i], skips[i]) {
			v.cased = append(v.cased, '\n')
		}
		v.starts = append(v.starts, len(v.cased))
		v.cased = squeeze(v.cased, l.text[skips[i]:], i > 0 && !atMargin(w.lines, i-1))
	}
	v.starts, v.lower = append(v.starts, len(v.cased)), bytes.ToLower(v.cased)
	return v
}

func squeeze(out, text []byte, apart bool) []byte {
	for _, c := range text {
		if c <= ' ' || c > '~' {
			apart = true
			continue
		}
		if apart && isDigit(c) && len(out) > 0 && isDigit(out[len(out)-1]) {
			out = append(out, ' ')
		}
		out, apart = append(out, c), false
	}
	return out
}

// match is a pattern's match, on lines that start at index first of the window.
type match struct {
	lines  []line
	first  int
	values map[string]string
	// at is roughly where it starts in its first line.
	at int
}

// matches returns those of a pattern's matches that touch the centre line, and whether it had others that do not count.
func (w *window) matches(p *pattern) (list []match, excused bool) {
	for _, v := range w.views {
		start, end := v.starts[w.centre], v.starts[w.centre+1]
		from, to := max(0, start-reachBefore), min(len(v.lower), end+reachAfter)
		re := p.compiled()
		for _, at := range re.FindAllSubmatchIndex(v.lower[from:to], -1) {
			lo, hi := from+at[0], from+at[1]
			if lo >= end || hi <= start || slices.ContainsFunc(p.notBefore, func(s string) bool { return bytes.HasPrefix(v.lower[hi:], []byte(s)) }) {
				continue
			}
			if !p.accompanied(v.lower, lo, hi) {
				continue
			}
			first, last := v.lineAt(lo), v.lineAt(hi-1)
			whole, before := w.unwrapped(first, last)
			// A view joins lines that only may be wrapped, which is too little for everyday words.
			if p.rule.rank == loose && !p.hasParts(whole) {
				continue
			}
			m := match{lines: w.lines[first : last+1], first: first, values: map[string]string{}, at: v.skips[first] + lo - v.starts[first]}
			for i, name := range re.SubexpNames() {
				if name != "" && at[2*i] >= 0 {
					m.values[name] = string(v.cased[from+at[2*i] : from+at[2*i+1]])
				}
			}
			if p.rule.excuses(whole, before) {
				excused = true
			} else {
				list = append(list, m)
			}
		}
		if len(list) > 0 {
			break
		}
	}
	return list, excused
}

// accompanied reports whether the match at text[lo:hi] has the pattern's other parts near it.
func (p *pattern) accompanied(text []byte, lo, hi int) bool {
	reach := nearBytes
	if p.rule.rank == loose {
		reach = looseNearBytes
	}
	from := max(lo-reach, bytes.LastIndexByte(text[:lo], '\n')+1)
	after, _, _ := bytes.Cut(text[hi:min(len(text), hi+reach)], []byte("\n"))
	return p.hasParts(text[from : hi+len(after)])
}

func (p *pattern) hasParts(message []byte) bool {
	return !slices.ContainsFunc(p.near, func(part *pattern) bool { return !part.compiled().Match(message) })
}

func (v view) lineAt(offset int) int {
	i, _ := slices.BinarySearch(v.starts, offset+1)
	return i - 1
}

// squeezed returns the whole lines of a match as patterns see them.
func (m match) squeezed() []byte {
	var text []byte
	for _, l := range m.lines {
		text = squeeze(text, l.text, true)
	}
	return bytes.ToLower(text)
}

// quote is a line to show.
type quote struct {
	Place
	text string
}

var secret = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)((?:token|secret|password|passwd|api[_-]?key|access[_-]?key|signature|credential)\w*["']?(?:=|": ?")["']?|` +
		`--(?:[a-z]+-)?(?:token|password|api-key) |bearer |authorization"?: ?"?(?:basic|token) |://[^/\s:@]+:)[^\s"'&@]{6,}|\b(?:hf_|ghp_|sk-|(?-i:AKIA|ASIA))[\w-]{16,}`)
})

func (m match) quotes(file string) []quote {
	var quotes []quote
	for i, l := range m.lines {
		text := secret().ReplaceAllString(strings.ToValidUTF8(string(l.text), string(utf8.RuneError)), "${1}…")
		if len(text) > quoteBytes {
			start, mark := 0, ""
			if i == 0 && m.at > quoteBytes/2 {
				start, mark = min(m.at-quoteBytes/8, len(text)-quoteBytes), "…"
			}
			if text = text[start:]; len(text) > quoteBytes {
				text = text[:quoteBytes] + "…"
			}
			text = mark + strings.ToValidUTF8(text, "")
		}
		quotes = append(quotes, quote{Place{file, l.number}, strings.TrimSpace(strings.ReplaceAll(text, "\ufeff", ""))})
	}
	return quotes
}

var stamp = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:(\d\d)[-/](\d\d)[T ]|[IWEF](\d\d)(\d\d) |([A-Z][a-z]{2}) +(\d\d?) )(\d\d:\d\d:\d\d(?:[.,]\d+)?)`)
})

// timeOf reads the month, day and time of a line, as ISO 8601, glog and syslog write them. Not all have a year or a zone.
func timeOf(l line) time.Time {
	m := stamp().FindStringSubmatch(string(l.stamp) + " " + string(l.text[:min(len(l.text), longestPrefix)]))
	if m == nil {
		return time.Time{}
	}
	layout := "01 2 15:04:05"
	if m[5] != "" {
		layout = "Jan 2 15:04:05"
	}
	t, _ := time.Parse(layout, m[1]+m[3]+m[5]+" "+m[2]+m[4]+m[6]+" "+m[7]) // The zero time stands for none.
	return t
}
