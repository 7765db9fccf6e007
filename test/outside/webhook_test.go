//go:build unix

package outside_test

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem/internal/testkit"
)

func hook(name, settings string) string {
	return fmt.Sprintf("scope: header:Account\nroutes:\n- match: POST /in\n  strategy: webhook\n  sender: %s\n  %s\n", name, settings)
}

// receive answers as the headers of the test's own say.
func (s *sender) receive(t *testing.T, settings string) *rig {
	t.Helper()
	return start(t, hook(s.name, settings), func(w http.ResponseWriter, r *http.Request) {
		body := testkit.Must(io.ReadAll(r.Body))
		if s.verify != nil && s.verify(r, body, 0) != nil && s.verify(r, body, 1) != nil {
			t.Error("the sender's own library refuses what reached the upstream")
		}
		switch r.Header.Get("Answer") {
		case "error":
			w.WriteHeader(http.StatusInternalServerError)
			fmt.Fprint(w, s.success)
		case "failure":
			fmt.Fprint(w, s.failure)
		default:
			fmt.Fprint(w, cmp.Or(s.success, rand.Text()))
		}
	})
}

func (s *sender) deliver(r *rig, e event, more ...string) testkit.Answer {
	body, headers := s.sign(e)
	return r.post(body, append(headers, more...)...)
}

func TestEachSendersEventRunsUntilItIsAcknowledged(t *testing.T) {
	for _, s := range senders() {
		t.Run(s.name, func(t *testing.T) {
			r, now := s.receive(t, s.settings), time.Now()
			e := event{id: "evt_1", note: "paid", at: now}
			s.deliver(r, e, "Answer: error").WantFresh(t, 500)
			if s.failure != "" {
				s.deliver(r, e, "Answer: failure").WantFresh(t, 200)
			}
			first := s.deliver(r, e).WantFresh(t, 200)
			s.deliver(r, event{id: e.id, note: "signed anew", at: now.Add(-4 * time.Minute), key: 1}).WantReplayOf(t, first)
			s.deliver(r, event{id: "evt_2", note: strings.Repeat("large ", 250_000), at: now, key: 1}).WantFresh(t, 200)
			s.deliver(r, event{at: now}).WantRefusal(t, 400, "key-missing", false)

			r = s.receive(t, "verify: upstream")
			first = s.deliver(r, e).WantFresh(t, 200)
			s.deliver(r, e).WantReplayOf(t, first)
		})
	}
}

func TestForgeryNeverReachesTheUpstreamNorBlocksTheEvent(t *testing.T) {
	for _, s := range senders() {
		t.Run(s.name, func(t *testing.T) {
			r, now := s.receive(t, s.settings), time.Now()
			e := event{id: "evt_1", note: "paid", at: now}
			body, headers := s.sign(e)
			forgeries := []testkit.Answer{
				s.deliver(r, event{id: e.id, at: now, key: 2}),
				r.post(strings.Replace(body, "paid", "free", 1), headers...),
				r.post(body[:len(body)-1], headers...),
				r.post("", headers...),
				r.post(`{"id":"evt_1"}`),
			}
			if s.timed {
				forgeries = append(forgeries, s.deliver(r, event{id: e.id, at: now.Add(-6 * time.Minute)}), s.deliver(r, event{id: e.id, at: now.Add(time.Hour)}))
			}
			if renamed := strings.Split(strings.ReplaceAll(strings.Join(headers, "\n"), "evt_1", "evt_2"), "\n"); s.signsID {
				forgeries = append(forgeries, r.post(strings.ReplaceAll(body, "evt_1", "evt_2"), renamed...))
			}
			for _, answer := range forgeries {
				answer.WantRefusal(t, 401, "signature-invalid", false)
			}
			r.wantRuns(0)
			r.post(body, headers...).WantFresh(t, 200)
			logs := r.stop()
			if logs.Has(secret(0)) {
				t.Error("the log has the secret")
			}
		})
	}
}

// These keep the text that was signed, and change the id or what the application would read.
func TestCapturedNoticeCannotBeCutIntoOtherFields(t *testing.T) {
	for _, s := range slices.DeleteFunc(senders(), func(s sender) bool { return s.success == "" }) {
		r := s.receive(t, s.settings)
		body, headers := s.sign(event{id: "evt_1", at: time.Now()})
		for _, cut := range [][]string{
			{"evt_1&notify_time=", "evt_1%26notify_time%3D"}, {"&body=", "&body=&notify_id=evt_2"},
			{"<coupon/>", "<transaction_id/>"}, {"<coupon/>", "<coupon><fee>1</fee></coupon>"},
		} {
			if forged := strings.Replace(body, cut[0], cut[1], 1); forged != body {
				r.post(forged, headers...).WantRefusal(t, 401, "signature-invalid", false)
			}
		}
		s.deliver(r, event{id: "evt_1", note: "&notify_id=evt_2&transaction_id=evt_2"}).WantRefusal(t, 401, "signature-invalid", false).WantText(t, "two ways")
	}
}

func TestIDOfOnesOwnIsReadFromTheSignedFields(t *testing.T) {
	s := senders()[len(senders())-1]
	r := s.receive(t, s.settings+"\n  id: form:notify_time")
	body, headers := s.sign(event{id: "evt_1", at: time.Now()})
	r.post(body, headers...).WantFresh(t, 200)
	r.post(strings.Replace(body, "sign_type=RSA2&", "", 1)+"%26sign_type%3DRSA2", headers...).WantRefusal(t, 401, "signature-invalid", false).WantText(t, "two ways")
	r.wantRuns(1)
}

// The worked example in WeChat Pay's documentation of its signatures.
func TestWeChatPaysOwnExample(t *testing.T) {
	r := start(t, hook("wechatpay-v2", "secret: 192006250b4c09247ec02edce69f6a2d\n  id: xml:nonce_str"), func(http.ResponseWriter, *http.Request) {})
	for _, signature := range []string{"9A0A8659F005D6984697E2CA0A9CF3B7", "6A9AE1657590FD6257D693A078E1C3E4BB6BA4DC30B23E0EE2496E54170DACD6"} {
		r.post("<xml><appid>wxd930ea5d5a258f4f</appid><mch_id>10000100</mch_id><device_info>1000</device_info><body>test</body>"+
			"<nonce_str>ibuaiVcKdpRxkhJA</nonce_str><sign>"+signature+"</sign></xml>").WantFresh(t, 200)
	}
	logs := r.stop()
	if !logs.Has("not the sender's form of success") {
		t.Error("an empty 200 was not warned of")
	}
}

func TestPublicKeyComesFromAFileOrAVariable(t *testing.T) {
	windows := "\ufeff" + strings.ReplaceAll(asPEM(rsaKeys()[0]), "\n", "\r\n") + "\r\n"
	r := start(t, hook("wechatpay-v3", fmt.Sprintf(`public_key: [%q, "${KEY}"]`, write(t, windows))), func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(map[bool]int{true: http.StatusAccepted, false: http.StatusNoContent}[r.Header.Get("Answer") != ""])
	}, "KEY="+asPEM(rsaKeys()[1]))
	s := sender{sign: signWeChatV3}
	s.deliver(r, event{id: "1", at: time.Now()}, "Answer: later").WantFresh(t, 202)
	first := s.deliver(r, event{id: "1", at: time.Now()}).WantFresh(t, 204)
	s.deliver(r, event{id: "1", at: time.Now(), key: 1}).WantReplayOf(t, first)
}
