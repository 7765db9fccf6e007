package budget

import (
	"log/slog"
	"sync"
	"time"
)

// Log writes each kind of event at most once a second, since overload hits many requests alike.
// The zero value is ready.
type Log struct {
	mu     sync.Mutex
	events map[event]tally
}

type event struct{ message, cause string }

type tally struct {
	logged time.Time
	count  int // of the events since then
}

// Warn logs an event, with the number of such events since their last line. The cause must be one of a few fixed texts.
func (l *Log) Warn(log *slog.Logger, message, cause string) {
	if count := l.due(event{message, cause}); count > 0 {
		log.Warn(message, "cause", cause, "count", count)
	}
}

// Error logs a failure as Warn logs an event. Failures with the same message count as one kind, whatever their errors.
func (l *Log) Error(log *slog.Logger, message string, err error) {
	if count := l.due(event{message: message}); count > 0 {
		log.Error(message, "error", err, "count", count)
	}
}

// Overloaded logs that a budget has refused a request.
func (l *Log) Overloaded(log *slog.Logger, cause string) {
	l.Warn(log, "a request was refused as overloaded", cause)
}

// due counts an event. It returns how many are to be logged now, which may be none.
func (l *Log) due(e event) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.events == nil {
		l.events = map[event]tally{}
	}
	t := l.events[e]
	t.count++
	if time.Since(t.logged) < time.Second {
		l.events[e] = t
		return 0
	}
	l.events[e] = tally{logged: time.Now()}
	return t.count
}
