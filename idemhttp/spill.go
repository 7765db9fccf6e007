package idemhttp

import (
	"errors"
	"os"

	"github.com/idem/idem/internal/fingerprint"
)

// maxDiskWriters is how many bodies are written to disk at one time. Hundreds of writes at once
// would take the processor and the disk away from the store, and so slow down small requests.
const maxDiskWriters = 2

var errDiskBudget = errors.New("the budget for bodies on disk is used up")

// spill is a body, or the start of one, in a temporary file. The zero value is empty.
type spill struct {
	file *spoolFile
	disk *bodyBudget
	size int64
}

func (s *spill) open(shared *sharedState) (err error) {
	if s.file == nil {
		s.disk = &shared.disk
		s.file, err = createSpoolFile(shared.spoolDir)
	}
	return err
}

// add appends data, unless that would take the disk's budget past limit. After an error the spill is as it was.
func (s *spill) add(shared *sharedState, data []byte, limit int64) error {
	if err := s.open(shared); err != nil {
		return err
	}
	size := int64(len(data))
	if !s.disk.takeEvicting(func() bool { return s.disk.TakeUpTo(size, limit) }) {
		return errDiskBudget
	}
	shared.diskWriters <- struct{}{}
	_, err := s.file.WriteAt(data, s.size)
	<-shared.diskWriters
	if err != nil {
		s.disk.Add(-size)
		return err
	}
	s.size += size
	return nil
}

func (s *spill) body() fingerprint.Body {
	if s.size == 0 {
		return fingerprint.Body{}
	}
	return fingerprint.Body{File: s.file, Size: s.size}
}

func (s *spill) discard() {
	if s.file != nil {
		s.file.discard()
		s.disk.Add(-s.size)
	}
	*s = spill{}
}

// spoolFile is a temporary file. Where the system allows it, the file is unlinked at once, so that a crash leaves nothing behind.
type spoolFile struct {
	*os.File
	named bool
}

func createSpoolFile(dir string) (*spoolFile, error) {
	file, err := os.CreateTemp(dir, "idem-body-*")
	if err != nil {
		return nil, err
	}
	return &spoolFile{File: file, named: os.Remove(file.Name()) != nil}, nil
}

func (f *spoolFile) discard() {
	_ = f.Close() // its content is no longer wanted
	if f.named {
		_ = os.Remove(f.Name())
	}
}
