package lock

import "time"

// Observer is told what a locker does. Package idemprom makes its metrics from one. Either function may be nil.
// They are called concurrently, and must be quick.
type Observer struct {
	// Waited is told how long a caller waited, and why it got no lock, or nil if it got one. It is not called for a re-entry.
	Waited func(took time.Duration, err error)
	// Lost is told of a lock that was not held to the end.
	Lost func()
}

// Observe adds an observer, also to the lockers that share this one's locks through [Locker.With].
func (l *Locker) Observe(observer Observer) { l.observers.Add(observer) }

func (c *core) reportWait(took time.Duration, err error) {
	for _, o := range c.observers.All() {
		if o.Waited != nil {
			o.Waited(took, err)
		}
	}
}

func (c *core) reportLoss(name string, token int64, cause error) {
	for _, o := range c.observers.All() {
		if o.Lost != nil {
			o.Lost()
		}
	}
	c.log.Error("a lock was lost", "name", name[:min(len(name), 200)], "token", token, "error", cause)
}
