package idemadmin_test

import (
	"context"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goccy/go-yaml"

	"github.com/idem/idem"
	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

func TestFiltersAndWhatIsHidden(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.leave(lost, "a", "b")
		time.Sleep(time.Hour)
		d.leave(lost, "c")
		d.leave(ran, "d")
		_, _ = charge(d.Context(), testkit.NewInstance(d, d.store, idem.Options{Namespace: "other"}).Engine, "foreign", lost)
		guard := testkit.Must(idemhttp.New(d.Engine, idemhttp.Options{}))
		answerOf(guard.TokenHandler(), localRequest(d.Context(), "POST", "/", "")).WantText(d, "token")
		for query, want := range map[string]string{
			"": "a b c d", "state=unknown": "a b c", "state=done": "d", "state=running": "", "key=b": "b", "label=no-c": "c", "search=no-b": "b", "search=d": "d", "label=order%3Dno-a": "a",
			"state=unknown&since=" + time.Now().Add(-time.Minute).UTC().Format(time.RFC3339): "c",
		} {
			var keys []string
			for _, record := range d.list(query) {
				keys = append(keys, record.Key)
			}
			if slices.Sort(keys); strings.Join(keys, " ") != want {
				d.Errorf("%s lists %q", query, keys)
			}
		}
		secret := idem.Identity{Namespace: "shop", Strategy: "token-secret", Key: "1"}.ID()
		if testkit.Must(d.store.Get(d.Context(), secret)).State != idem.Done {
			d.Fatal("there is no secret to hide")
		}
		for target, status := range map[string]int{
			"records/" + secret.String(): 404, "records?state=lost": 400, "records?since=1h": 400, "records?limit=0": 400, "records?after=x": 400, "overview?minutes=61": 400,
		} {
			answerOf(d.api, localRequest(d.Context(), "GET", "/api/"+target, "")).WantFresh(d, status).WantText(d, "detail")
		}
		id := d.ref("d").ID
		if hidden, shown := get[idemadmin.Record](d, "records/"+id).Result, get[idemadmin.Record](d, "records/"+id+"?body=true").Result; hidden.Body != nil || hidden.Size != 5 || string(shown.Body) != `"ran"` {
			d.Errorf("the result is %+v, and when asked for %+v", hidden, shown)
		}
	})
}

func TestOverviewCountsOverTimeAndShowsAnOutage(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.leave(ran, "a", "a", "a")
		time.Sleep(time.Hour)
		d.leave(lost, "b")
		time.Sleep(30 * time.Second)
		d.leave(ran, "a")
		got := get[idemadmin.Overview](d, "overview")
		steps := got.History
		if !maps.Equal(got.Outcomes, map[string]int64{"executed": 1, "replayed": 3, "outcome-unknown": 1}) || got.Store != (idemadmin.Health{Unknown: 1}) ||
			len(steps) != 60 || steps[59].Outcomes["replayed"] != 1 || steps[56].Outcomes["outcome-unknown"] != 1 || !steps[59].From.Equal(time.Now()) {
			d.Errorf("got %+v", got)
		}
		if d.Link.Break("", testkit.Drop); !strings.Contains(get[idemadmin.Overview](d, "overview").Store.Error, "link to the store failed") {
			d.Error("the outage does not show")
		}
		answerOf(d.api, localRequest(d.Context(), "GET", "/api/records", "")).WantFresh(d, 503)
	})
}

func TestWhoMayAsk(t *testing.T) {
	engine := testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{}).Engine
	for _, c := range []struct {
		token, from, header string
		status              int
	}{
		{"", "[::1]:1", "Accept: */*", 400},
		{"", "192.0.2.1:1", "Accept: */*", 403},
		{"", "127.0.0.1:1", "Host: rebound.example", 403},
		{"", "127.0.0.1:1", "X-Forwarded-For: 192.0.2.1", 403},
		{"", "127.0.0.1:1", "Origin: http://other.example", 403},
		{"t", "192.0.2.1:1", "Authorization: Bearer t", 400},
		{"t", "127.0.0.1:1", "Authorization: Bearer x", 401},
		{"t", "127.0.0.1:1", "Accept: */*", 401},
	} {
		r := localRequest(t.Context(), "POST", "/api/records/release", "{}", c.header) // which is refused as empty once it is let in
		r.RemoteAddr = c.from
		if got := answerOf(testkit.Must(idemadmin.New(engine, idemadmin.Options{Token: c.token})), r); got.Status != c.status {
			t.Errorf("%+v got %d", c, got.Status)
		}
	}
}

func TestOpenAPIHasEachPathAndField(t *testing.T) {
	atDesk(t, func(d *desk) {
		var described struct {
			Paths      map[string]map[string]struct{}
			Components struct {
				Schemas map[string]struct{ Properties map[string]struct{} }
			}
		}
		testkit.Check(yaml.Unmarshal([]byte(answerOf(d.api, localRequest(d.Context(), "GET", "/api/openapi.yaml", "")).Body), &described))
		for path, methods := range described.Paths {
			for method := range methods {
				if got := answerOf(d.api, localRequest(d.Context(), strings.ToUpper(method), path, "")); got.Status != http.StatusOK && got.Status != http.StatusBadRequest {
					d.Errorf("%s %s answers %d", method, path, got.Status)
				}
			}
		}
		for seen, queue := 0, []reflect.Type{
			reflect.TypeFor[idemadmin.Page](), reflect.TypeFor[idemadmin.Change](), reflect.TypeFor[idemadmin.Report](), reflect.TypeFor[idemadmin.Overview](), reflect.TypeFor[idemadmin.Problem](),
		}; seen < len(queue); seen++ {
			var names []string
			for field := range queue[seen].Fields() {
				names = append(names, strings.Split(field.Tag.Get("json"), ",")[0])
				if kind := field.Type.Kind(); kind == reflect.Slice || kind == reflect.Pointer {
					field.Type = field.Type.Elem()
				}
				if field.Type.PkgPath() == queue[0].PkgPath() {
					queue = append(queue, field.Type)
				}
			}
			properties := slices.Sorted(maps.Keys(described.Components.Schemas[queue[seen].Name()].Properties))
			if slices.Sort(names); !slices.Equal(names, properties) {
				d.Errorf("%s has %q, and is described with %q", queue[seen], names, properties)
			}
		}
	})
}

func TestRecordsThatCannotBeShownAreNotPassedOverInSilence(t *testing.T) {
	atDesk(t, func(d *desk) {
		testkit.Must(d.store.Claim(d.Context(), idem.Claim{Lease: idem.Lease{ID: idem.ID{1}, Owner: idem.Owner{1}, For: time.Second, Keep: time.Hour}, Meta: []byte("\xE1")}))
		call := idem.Call{Op: "charge", Key: "k", Labels: []idem.Label{{Name: "id", Value: "1"}, {Name: "id", Value: "2"}}}
		_, _ = idem.Do(d.Context(), d.Engine, call, func(context.Context) (string, error) { return lost() })
		time.Sleep(2 * time.Minute)
		own := d.ref("k")
		if labels := d.list("label=1")[0].Labels; labels["id#2"] != "2" {
			d.Errorf("the labels are %v", labels)
		}
		d.api = testkit.Must(idemadmin.New(testkit.NewInstance(d, d.store, idem.Options{}).Engine, idemadmin.Options{}))
		d.change("release", refs(own), 404, "namespace")
		d.change("release", refs(idemadmin.Ref{ID: idem.ID{1}.String()}), 409, "cannot be read")
		unknown, found := get[idemadmin.Page](d, "records?state=unknown"), get[idemadmin.Page](d, "records?key=k")
		if len(unknown.Records) != 1 || unknown.Records[0].Unreadable == "" || unknown.LeftOut[`they are of the namespace "shop"`] != 1 ||
			len(found.Records) > 0 || len(found.LeftOut) != 2 || get[idemadmin.Overview](d, "overview").Store.Unknown != 1 {
			d.Errorf("the listings are %+v and %+v", unknown, found)
		}
	})
}
