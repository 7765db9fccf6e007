//go:build unix

package main

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	standardCallers = 64
	uuidSize        = 36
	// Every request and response starts with {"id":" and the key, so that no two are alike.
	keyAt = len(`{"id":"`)
)

var (
	placeholder     = strings.Repeat("0", uuidSize)
	standardRequest = padded(300, `{"id":"`+placeholder+`","customer":"cus_NffrFeUfNV2Hib","amount":2599,"currency":"usd","capture":true,`+
		`"items":[{"sku":"tea-green-250","quantity":2},{"sku":"pot-iron","quantity":1}],"shipping":{"postcode":"94107","country":"US"},"description":"`)
	standardResponse = padded(200, `{"id":"`+placeholder+`","object":"payment","status":"succeeded","amount":2599,"currency":"usd","receipt":"`)
)

func padded(size int, start string) []byte {
	return []byte(start + strings.Repeat("x", size-len(start)-2) + `"}`)
}

// service is the work behind every side. It counts its runs, so that a round
// can prove that each key ran once.
type service struct {
	runs [256]struct {
		atomic.Int64
		_ [56]byte
	}
}

// work appends its response to dst.
func (s *service) work(dst, request []byte) []byte {
	key := request[keyAt : keyAt+uuidSize]
	s.runs[key[0]^key[1]<<4].Add(1)
	dst = append(dst, standardResponse...)
	copy(dst[keyAt:], key)
	return dst
}

func (s *service) total() (runs int64) {
	for i := range s.runs {
		runs += s.runs[i].Load()
	}
	return runs
}

// sender is one caller's way to the service. What it returns is valid until its next call.
type sender func(key string, body []byte) (status int, response []byte)

// side is idem or a peer, set up for one round.
type side struct {
	service   *service
	newSender func() sender
	// unguarded sides run every request.
	unguarded bool
	close     func()
}

// load is what the callers send.
type load struct {
	callers int
	body    []byte
	// keys is how many keys a replay goes round; zero sends a new key each time.
	keys int
	// stored is how many other requests have been handled before the round.
	stored int
	// The round ends after count requests, or else after duration.
	count    int
	duration time.Duration
}

func standardLoad() load { return load{callers: standardCallers, body: standardRequest} }

type caller struct {
	send sender
	body []byte
	seed uint64
	sent int
}

// request sends this caller's nth key, which is a random UUID that can be made again.
func (c *caller) request(n int) {
	var source rand.PCG
	source.Seed(c.seed, uint64(n))
	var random [16]byte
	binary.LittleEndian.PutUint64(random[:], source.Uint64())
	binary.LittleEndian.PutUint64(random[8:], source.Uint64())
	random[6], random[8] = random[6]&0x0F|0x40, random[8]&0x3F|0x80
	key := c.body[keyAt:keyAt]
	for _, group := range [][]byte{random[:4], random[4:6], random[6:8], random[8:10]} {
		key = append(hex.AppendEncode(key, group), '-')
	}
	key = hex.AppendEncode(key, random[10:])

	status, response := c.send(string(key), c.body)
	if status != 201 || len(response) != len(standardResponse) || !bytes.Equal(response[keyAt:keyAt+uuidSize], key) {
		panic(fmt.Sprintf("key %s got %d %s", key, status, response))
	}
}

// rate returns the requests per second of one round, and closes the side.
func (l load) rate(s side) float64 {
	defer s.close()
	if l.stored > 0 && !s.unguarded {
		load{callers: standardCallers, body: l.body, count: l.stored}.drive(s)
	}
	return l.drive(s)
}

func (l load) drive(s side) float64 {
	callers := make([]*caller, l.callers)
	for i := range callers {
		callers[i] = &caller{send: s.newSender(), body: bytes.Clone(l.body), seed: rand.Uint64()}
	}
	each := func(act func(*caller)) {
		var all sync.WaitGroup
		for _, c := range callers {
			all.Go(func() { act(c) })
		}
		all.Wait()
	}
	runsBefore, keysEach := s.service.total(), l.keys/l.callers
	each(func(c *caller) {
		for n := range keysEach {
			c.request(n)
		}
	})

	var stop atomic.Bool
	if l.count == 0 {
		time.AfterFunc(l.duration, func() { stop.Store(true) })
	}
	start := time.Now()
	each(func(c *caller) {
		n := 0
		for ; !stop.Load() && (l.count == 0 || n < l.count/l.callers); n++ {
			if keysEach > 0 {
				c.request(n % keysEach)
			} else {
				c.request(n)
			}
		}
		c.sent = n
	})
	elapsed := time.Since(start)

	sent := 0
	for _, c := range callers {
		sent += c.sent
	}
	wanted := keysEach * l.callers
	if s.unguarded || keysEach == 0 {
		wanted += sent
	}
	if !s.unguarded {
		each(func(c *caller) { // repeats must not run
			for n := max(0, c.sent-20); keysEach == 0 && n < c.sent; n++ {
				c.request(n)
			}
		})
	}
	if runs := s.service.total() - runsBefore; runs != int64(wanted) {
		panic(fmt.Sprintf("the work ran %d times, and should have run %d times", runs, wanted))
	}
	return float64(sent) / elapsed.Seconds()
}
