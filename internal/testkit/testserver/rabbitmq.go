//go:build unix

package testserver

import (
	"fmt"
	"os"
	"path/filepath"
)

// rabbitMQScript is the one behind Debian's wrapper, which would change the user and use the system's directories.
const rabbitMQScript = "/usr/lib/rabbitmq/bin/rabbitmq-server"

// RabbitMQ starts Debian's server, for the user "guest" with the password "guest".
func RabbitMQ() (*Server, error) {
	if _, err := os.Stat(rabbitMQScript); err != nil {
		return nil, fmt.Errorf("rabbitmq-server %w", ErrMissing)
	}
	s, err := prepare("env", false)
	if err != nil {
		return nil, err
	}
	epmd, err := portMapper()
	if err != nil {
		s.Stop()
		return nil, err
	}
	s.Others = append(s.Others, epmd)
	in := func(name string) string { return filepath.Join(s.Dir, name) }
	const protocolHeader, methodFrame = "AMQP\x00\x00\x09\x01", "\x01"
	return s.launch(s.answers(protocolHeader, methodFrame),
		"HOME="+s.Dir, "ERL_EPMD_PORT="+epmd.Port(), "ERL_EPMD_ADDRESS=127.0.0.1",
		// These also reach the short-lived nodes that the server starts.
		"ERL_FLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none",
		"RABBITMQ_NODENAME=idem@localhost", "RABBITMQ_NODE_IP_ADDRESS=127.0.0.1", "RABBITMQ_NODE_PORT="+s.Port(),
		"RABBITMQ_DIST_PORT="+(&Server{Address: FreeAddress()}).Port(),
		"RABBITMQ_CONF_ENV_FILE="+in("env.conf"), "RABBITMQ_CONFIG_FILE="+in("rabbitmq"), "RABBITMQ_ADVANCED_CONFIG_FILE="+in("advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE="+in("plugins"), "RABBITMQ_MNESIA_BASE="+in("data"), "RABBITMQ_LOG_BASE="+in("log"), "RABBITMQ_LOGS=-",
		"RUNNING_UNDER_SYSTEMD=true", // the script then becomes the server, so that killing it leaves nothing behind
		rabbitMQScript)
}

// portMapper starts the epmd that Erlang would otherwise leave running, on every interface.
func portMapper() (*Server, error) {
	s, err := prepare("epmd", false)
	if err != nil {
		return nil, err
	}
	const listNames = "\x00\x01n" // whose reply begins with the port in four bytes
	return s.launch(s.answers(listNames, "\x00\x00"), "-address", "127.0.0.1", "-port", s.Port())
}
