package keyed

// lineHeap orders lines by the age of their first item. It is written out
// because container/heap would allocate for each event.
type lineHeap[T any] []slot[T]

type slot[T any] struct {
	seq  uint64
	line *line[T]
}

func (h *lineHeap[T]) push(seq uint64, l *line[T]) {
	l.slots++
	s := append(*h, slot[T]{})
	i := len(s) - 1
	for ; i > 0 && s[(i-1)/2].seq > seq; i = (i - 1) / 2 {
		s[i] = s[(i-1)/2]
	}
	s[i] = slot[T]{seq, l}
	*h = s
}

func (h *lineHeap[T]) pop() {
	s := *h
	s[0].line.slots--
	last := len(s) - 1
	moved := s[last]
	s[last] = slot[T]{}
	*h = s[:last]
	if last > 0 {
		h.sink(moved)
	}
}

// dropLast removes a leaf.
func (h *lineHeap[T]) dropLast() {
	s := *h
	last := len(s) - 1
	s[last].line.slots--
	s[last] = slot[T]{}
	*h = s[:last]
}

// replaceTop gives the first line a new age.
func (h *lineHeap[T]) replaceTop(seq uint64) {
	h.sink(slot[T]{seq, (*h)[0].line})
}

// sink puts moved in the place of the top and lets it fall.
func (h *lineHeap[T]) sink(moved slot[T]) {
	s, i := *h, 0
	for child := 1; child < len(s); child = 2*i + 1 {
		if child+1 < len(s) && s[child+1].seq < s[child].seq {
			child++
		}
		if s[child].seq >= moved.seq {
			break
		}
		s[i], i = s[child], child
	}
	s[i] = moved
}
