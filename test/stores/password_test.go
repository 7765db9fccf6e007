//go:build unix

package stores_test

import (
	"os"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

func TestPasswordIsNeverShown(t *testing.T) {
	const password = "hunter2"
	onEach(t, singleBackends, func(t *testing.T, db database) {
		var url string
		if db.exec == nil {
			tell(t, db.server, "ACL SETUSER app on >"+password+" ~* &* +@all")()
			url = strings.Replace(db.url, "://", "://app:"+password+"@", 1)
		} else {
			url = db.limitedUser(password)
			open(t, db.url)
		}
		join := map[bool]string{true: "&", false: "?"}[strings.Contains(url, "?")]
		for text, valid := range map[string]bool{
			url: true,
			strings.Replace(url, "hunter2", "hunter%32", 1):                      true,
			strings.Replace(url, db.server.Address, testserver.FreeAddress(), 1): false,
			strings.Replace(url, password, password+"wrong", 1):                  false,
			strings.Replace(url, password, password+"%zz", 1):                    false,
			strings.Replace(url, password, "12/"+password, 1):                    false,
			strings.Replace(url, password, password+"#x", 1):                     false,
			strings.Replace(url, password, password+" [x", 1):                    false,
			strings.Replace(url, "@", "", 1):                                     false,
			strings.Replace(url, "://", ":/", 1):                                 false,
			strings.Replace(url, db.server.Address, "127.0.0.1:port", 1):         false,
			url + join + "connect_timeout=x&password=" + password:                false,
		} {
			var output testkit.Log
			serve := idemCommand.New(t.Context(),
				"serve", "--upstream", "http://127.0.0.1:3000", "--listen", "127.0.0.1:0", "--admin-listen", "off", "--log-level", "debug", "--store", text)
			serve.Stdout, serve.Stderr = &output, &output
			testkit.Check(serve.Start())
			ended := make(chan error, 1)
			go func() { ended <- serve.Wait() }()
			testkit.Eventually(t, "the start", func() bool { return len(ended) > 0 || output.Has(`"listening"`) })
			_ = serve.Process.Signal(os.Interrupt) // it may have ended
			_, stdout, stderr := runIdem(t, "config", "check", "--upstream", "http://127.0.0.1:3000", "--store", text)
			if (<-ended == nil) != valid || strings.Contains(output.String()+stdout+stderr, "hunter") {
				t.Errorf("%s gave:\n%s%s%s", text, &output, stdout, stderr)
			}
		}
	})
}
