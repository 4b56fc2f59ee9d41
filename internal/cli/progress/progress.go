// Package progress tells the user at a terminal that a long step is still going.
package progress

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"
)

// interval is also how long a step may take without showing anything.
const interval = time.Second

// Line is the progress of one step. The zero value shows nothing. Expect and Advance are safe for concurrent use.
type Line struct {
	done, total atomic.Int64
	stop        chan struct{}
	drawing     sync.WaitGroup
}

// Start shows the step until Stop, if the writer is a terminal. Nothing else may write to the terminal meanwhile.
func Start(to io.Writer, step string) *Line {
	if file, ok := to.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return show(to, step)
	}
	return &Line{}
}

func show(to io.Writer, step string) *Line {
	l := &Line{stop: make(chan struct{})}
	l.drawing.Go(func() { l.draw(to, step) })
	return l
}

// Expect says how many Clusters the step has.
func (l *Line) Expect(clusters int) { l.total.Store(int64(clusters)) }

// Advance counts one of them as done.
func (l *Line) Advance() { l.done.Add(1) }

// Stop erases the line.
func (l *Line) Stop() {
	if l.stop != nil {
		close(l.stop)
		l.drawing.Wait()
	}
}

// draw uses no escape sequence, which older Windows consoles would print. The text only grows, so each covers the last.
func (l *Line) draw(to io.Writer, step string) {
	start, ticker, text := time.Now(), time.NewTicker(interval), ""
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			count := ""
			if total := l.total.Load(); total > 1 {
				count = fmt.Sprintf(": %d of %d Clusters", l.done.Load(), total)
			}
			text = fmt.Sprintf("%s%s (%.0f s)", step, count, time.Since(start).Seconds())
			_, _ = io.WriteString(to, "\r"+text)
		case <-l.stop:
			if text != "" {
				_, _ = io.WriteString(to, "\r"+strings.Repeat(" ", len(text))+"\r")
			}
			return
		}
	}
}
