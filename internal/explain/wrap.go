package explain

import (
	"bytes"
	"regexp"
	"slices"
	"sync"
)

const (
	// Text is taken to be wrapped only at a width between these.
	narrowestWrap, widestWrap = 30, 120
	terminalWidth             = 80
)

// wrapsOf finds the lines that a terminal or a pager broke. It asks for more than a view does, since
// a rule that sees a neighbour's "warning" lets an error pass: several lines must reach one margin.
func wrapsOf(lines []line, skips []int) []bool {
	margin := marginOf(lines, skips)
	if margin < narrowestWrap || margin > widestWrap {
		return make([]bool, len(lines))
	}
	full, sure := make([]bool, len(lines)), false
	// hang is the indent of the lines that continue another, and bare says that those lack the others' prefix.
	hang, bare := 0, false
	for i, next := range lines[1:] {
		text, rest := lines[i].text, next.text[skips[i+1]:]
		indent, word := firstWord(rest)
		hanging := hang > 0 && indent == hang
		full[i] = len(text)+1+len(word) > margin && !framed().Match(text) && (hanging || !opening().Match(rest))
		if !full[i] {
			continue
		}
		// What is indented under a colon is a block of its own.
		if own, _ := firstWord(text[skips[i]:]); own == 0 && indent > 1 && skips[i+1] == skips[i] && !bytes.HasSuffix(text, []byte(":")) {
			hang = indent
		}
		bare = bare || len(text) == margin && skips[i] > 0 && skips[i+1] == 0
		sure = sure || hang > 0 || i > 1 && full[i-1] && full[i-2] || len(text) == terminalWidth || isWord(word)
	}
	for i, next := range lines[1:] {
		indent, _ := firstWord(next.text[skips[i+1]:])
		full[i] = full[i] && sure && indent >= hang && (!bare || skips[i+1] == 0)
	}
	return full
}

// marginOf is the length of the longest line, apart from those that start with a word too long for any line.
func marginOf(lines []line, skips []int) int {
	var widths, longWords []int
	for i, l := range lines {
		indent, word := firstWord(l.text[skips[i]:])
		widths, longWords = append(widths, len(l.text)), append(longWords, skips[i]+indent+len(word))
	}
	for _, margin := range slices.Sorted(slices.Values(widths)) {
		fits := margin >= narrowestWrap
		for i := range widths {
			fits = fits && (widths[i] <= margin || longWords[i] > margin && (i > 0 || lines[i].text[0] == ' '))
		}
		if fits {
			return margin
		}
	}
	return 0
}

func firstWord(text []byte) (indent int, word []byte) {
	rest := bytes.TrimLeft(text, " \t")
	word, _, _ = bytes.Cut(rest, []byte(" "))
	return len(text) - len(rest), word
}

// rejoined returns, for each line, the line that it was a part of before wrapping.
func (w *window) rejoined(skips []int) [][]byte {
	whole := make([][]byte, len(w.lines))
	for first := 0; first < len(w.lines); {
		text, last := slices.Clip(w.lines[first].text), first
		for ; w.wraps[last]; last++ {
			if !atMargin(w.lines, last) {
				text = append(text, ' ')
			}
			text = append(text, bytes.TrimLeft(w.lines[last+1].text[skips[last+1]:], " ")...)
		}
		for ; first <= last; first++ {
			whole[first] = text
		}
	}
	return whole
}

// mayBeWrapped reports whether the next line's first word would not have fitted on the one before, or plainly goes on with its sentence.
func mayBeWrapped(before, next []byte, skip int) bool {
	indent, word := firstWord(next[skip:])
	if last := bytes.TrimRight(before, " "); len(last) > 0 && keyClass[last[len(last)-1]] != 0 && isWord(word) {
		return true
	}
	return len(before)+1+len(word) >= max(len(next)-indent, narrowestWrap) || len(before) >= pieceBytes
}

// atMargin reports whether a line is as long as the longest, and not alone in that. Only such a line ends inside a number.
func atMargin(lines []line, i int) bool {
	width, equal := len(lines[i].text), 0
	for _, l := range lines {
		if len(l.text) > width {
			return false
		}
		if len(l.text) == width {
			equal++
		}
	}
	return equal > 1 && width >= narrowestWrap || width == terminalWidth || width >= pieceBytes
}

var (
	// No message goes on after a traceback's frame or a shell's prompt, or with the start of a record.
	framed  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`, line \d+(?:, in \S+)?$|^\$ `) })
	opening = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^\s*(?:[\w.]*(?:Error|Exception|Warning)\b[: ]|Traceback|File "|what\(\):|\[|(?:ERROR|FATAL|WARN|INFO)|\(\w+[ ,].{0,24}pid=|\d+[-/:]\d\d[-/:]|[IWEF]\d{4} |[\w-]+:\d+:\d+ )`)
	})
)

func isWord(text []byte) bool {
	return len(text) > 0 && len(bytes.Trim(text, "abcdefghijklmnopqrstuvwxyz")) == 0
}

// unwrapped returns, as patterns see them, the lines from first to last with the rest of
// the lines that they are parts of, and the text before those.
func (w *window) unwrapped(first, last int) (text, before []byte) {
	for first > 0 && w.wraps[first-1] {
		first--
	}
	for w.wraps[last] {
		last++
	}
	v := w.views[0]
	for i := first; i <= last; i++ {
		part := w.lines[i].text
		if i > first && w.wraps[i-1] {
			part = part[v.skips[i]:]
		}
		text = squeeze(text, part, true)
	}
	return bytes.ToLower(text), v.lower[:v.starts[first]]
}
