package explain

import (
	"regexp"
	"slices"
	"sync"
)

var (
	// mention is a line that speaks of an error without being one: source code, a search, a hint, a forecast or a manual's text.
	mention = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`["']instr\(|["']inmsg|(?:^|[:|>\]\d])except\(?[a-z_.]+(?:error|exception)|^\d{1,4}[a-z_]+=f?["']|` +
			`(?:^|[:|>\]\d])(?:(?:print0?|(?:self\.)?_?log(?:ger|ging)?\.[a-z_]+|warnings\.warn)\(f?["']|assert(?:[a-hj-z_(]|i[^o])[^"':]{0,100},\(?f?["'])|` +
			`(?:\||^[+$]*)e?grep-?|(?:^|[:|>\]])ifyou(?:see|get|encounter|hit|experience|areseeing|runinto)|` +
			`you(?:will|may|might)(?:see|get)(?:an|the)?errors?(?:suchas|like)|thiswillfailif|reasonsforthefailure:|` +
			`^#help|^returncode\d+-[a-z]|\(default:(?:false|true|none)\)$`)
	})
	// raising is source code too, but it has run if it stands under a frame of a traceback.
	raising = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?:^|[^a-z_])raise[a-z.]*(?:error|exception)\(`)
	})
	frame = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`",line\d+,in[\w<>]+\n?$`) })
	// An item under such a heading is one of the program's guesses.
	item = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(?:.{0,60}(?:\]:?|[|>]|\dz|std(?:err|out)f))?\(?[1-9][.)][a-z]`)
	})
	guesses = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?:(?:may|might|could|can)be(?:causedby|dueto|because)|(?:possible|common|potential)(?:root)?(?:causes|reasons)|tryoneofthefollowing)[a-z]{0,30}:`)
	})
)

// excuses reports whether a match is not what the rule is about. It takes the match's whole lines, and the text before them.
func (r *rule) excuses(text, before []byte) bool {
	return r.rank < harmless && isTalk(text, before) ||
		slices.ContainsFunc(r.unless, func(p *pattern) bool { return p.compiled().Match(text) })
}

// isTalk reports whether lines speak of a failure without reporting one.
func isTalk(text, before []byte) bool {
	const longestFrame, longestList = 100, 400
	last := func(n int) []byte { return before[max(0, len(before)-n):] }
	return mention().Match(text) || raising().Match(text) && !frame().Match(last(longestFrame)) ||
		item().Match(text) && guesses().Match(last(longestList))
}
