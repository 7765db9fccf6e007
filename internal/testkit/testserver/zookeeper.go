//go:build unix

package testserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const zooKeeperJar = "/usr/share/java/zookeeper.jar"

// ZooKeeper starts Debian's server, by itself.
func ZooKeeper() (*Server, error) {
	if _, err := os.Stat(zooKeeperJar); err != nil {
		return nil, fmt.Errorf("zookeeper %w", ErrMissing)
	}
	s, err := prepare("java", false)
	if err != nil {
		return nil, err
	}
	config := "dataDir=data\nclientPortAddress=127.0.0.1\nclientPort=" + s.Port() + "\nadmin.enableServer=false\nmaxClientCnxns=0\n"
	if err := os.WriteFile(filepath.Join(s.Dir, "zoo.cfg"), []byte(config), 0o600); err != nil {
		return nil, err
	}
	return s.launch(s.zooKeeperServes, "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dzookeeper.jmx.log4j.disable=true",
		"-cp", zooKeeperJar, "org.apache.zookeeper.server.ZooKeeperServerMain", "./zoo.cfg")
}

func (s *Server) zooKeeperServes(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = io.WriteString(conn, "srvr")
	err = errors.Join(err, conn.SetReadDeadline(time.Now().Add(time.Second)))
	if err != nil {
		return err
	}
	if status, err := io.ReadAll(conn); !strings.Contains(string(status), "Mode: standalone") {
		return errors.Join(fmt.Errorf("it says %q", status), err)
	}
	return nil
}
