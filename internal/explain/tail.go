package explain

import (
	"bytes"
	"regexp"
	"slices"
	"sync"
)

const (
	// endingLines is how near the end of a file the message of an ending rule must be.
	endingLines = 12
	// An exact rule's key is within so many lines of a loose match on the same message.
	messageLines = 2
)

// searchAgain goes over the lines in the ring once more, with fresh tries. It returns them as they were.
func (s *scanner) searchAgain(x index) (tail []slot) {
	first := max(0, s.lines-ringSize)
	for i := first; i < s.lines; i++ {
		tail = append(tail, *s.slot(i))
	}
	s.ring = [ringSize]slot{}
	s.begin(x, first)
	for _, l := range tail {
		s.add(l.line)
	}
	s.flush()
	return tail
}

// searchTail tries the loose and ending rules on a file's last lines.
func (s *scanner) searchTail() {
	if s.sampled {
		// The failure is most often there, and its key may have had no try left.
		s.searchAgain(s.book.stream)
	}
	known := len(s.log.sightings)
	tail := s.searchAgain(s.book.tail)
	if len(s.log.sightings) == known {
		return
	}
	onGPUs := speaksOfGPUs(tail)
	found := slices.DeleteFunc(s.log.sightings[known:], func(seen sighting) bool {
		if seen.rule.ending {
			return seen.index < s.lines-endingLines
		}
		// An exact rule that met the message, and let it pass, knows better.
		at := seen.index - s.first
		around := tail[max(0, at-messageLines):min(len(tail), at+len(seen.quotes)+messageLines)]
		return !onGPUs || slices.ContainsFunc(around, func(l slot) bool { return slices.Contains(l.considered, seen.cause) })
	})
	s.log.sightings = s.log.sightings[:known+len(found)]
}

// speaksOfGPUs also looks at each line with the one before it, since a terminal may have cut the word.
func speaksOfGPUs(lines []slot) bool {
	var before []byte
	for _, l := range lines {
		text := bytes.ToLower(l.text)
		if aboutGPUs().Match(text) || aboutGPUs().Match(append(before, text...)) {
			return true
		}
		before = text
	}
	return false
}

var aboutGPUs = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`gpu|cuda|nvidia|nvrm|nvml|nccl|cudnn|cublas|nvlink|nvswitch|nvshmem|vram|torch|tensorrt|\b(?:xla|ucx|(?:open|p)?mpi|ptx|sm_?\d\d)|\.cu\b`)
})
