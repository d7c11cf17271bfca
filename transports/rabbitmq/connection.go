package gulorabbit

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// connection is an AMQP connection whose every wait is bounded. The client heeds
// no context, so the way to end a wait is to close the socket.
type connection struct {
	*amqp.Connection
	socket  net.Conn
	timeout time.Duration
}

func dial(ctx context.Context, options Options) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	c, config := &connection{timeout: options.Timeout}, copyOf(options.Config)
	disarm := func() bool { return true }
	config.Dial = func(network, address string) (socket net.Conn, err error) {
		if options.Config.Dial != nil {
			socket, err = options.Config.Dial(network, address)
		} else {
			socket, err = new(net.Dialer).DialContext(ctx, network, address)
		}
		if err != nil {
			return nil, err
		}
		c.socket = closingSocket{socket}
		disarm = context.AfterFunc(ctx, c.abort)
		return c.socket, nil
	}
	var err error
	c.Connection, err = amqp.DialConfig(options.URL, config)
	if !disarm() { // the client would blame the credentials
		return nil, fmt.Errorf("the server did not answer: %w", ctx.Err())
	}
	if err != nil {
		return nil, fmt.Errorf("connect: %w", err)
	}
	return c, nil
}

// copyOf keeps the user's settings from the client, which writes to them and wipes their passwords.
func copyOf(config amqp.Config) amqp.Config {
	config.Properties, config.TLSClientConfig = maps.Clone(config.Properties), config.TLSClientConfig.Clone()
	config.SASL = slices.Clone(config.SASL)
	for i, mechanism := range config.SASL {
		switch mechanism := mechanism.(type) {
		case *amqp.PlainAuth:
			config.SASL[i] = new(*mechanism)
		case *amqp.AMQPlainAuth:
			config.SASL[i] = new(*mechanism)
		}
	}
	return config
}

// closingSocket ends a blocked write once heartbeats have stopped. The client's own shutdown would wait for that write.
type closingSocket struct{ net.Conn }

func (s closingSocket) Read(into []byte) (int, error) {
	n, err := s.Conn.Read(into)
	if err != nil {
		_ = s.Close()
	}
	return n, err
}

func (c *connection) abort() { _ = c.socket.Close() }

// within runs work, and ends the connection if that takes too long.
func (c *connection) within(ctx context.Context, work func() error) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	disarm := context.AfterFunc(ctx, c.abort)
	err := work()
	if !disarm() {
		return fmt.Errorf("the server did not answer: %w", ctx.Err())
	}
	return err
}

// try runs work on a channel of its own, since a refusal closes it.
func (c *connection) try(work func(*amqp.Channel) error) error {
	channel, err := c.Channel()
	if err != nil {
		return err
	}
	defer channel.Close()
	return work(channel)
}

// close lets the server finish with what was sent on the channels, unless it is slow to.
func (c *connection) close(channels ...*amqp.Channel) {
	defer c.abort()
	defer time.AfterFunc(time.Second, c.abort).Stop()
	for _, channel := range channels {
		_ = channel.Close()
	}
	_ = c.Close()
}

// hasCode reports whether err is one of the server's refusals.
func hasCode(err error, codes ...int) bool {
	refusal, is := errors.AsType[*amqp.Error](err)
	return is && slices.Contains(codes, refusal.Code)
}

func isDenial(err error) bool { return hasCode(err, amqp.AccessRefused, amqp.NotAllowed) }

// isMistake reports whether err comes from the configuration, and so will not pass by itself.
func isMistake(err error) bool {
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	return badCertificate || isDenial(err) || hasCode(err, amqp.NotFound, amqp.PreconditionFailed, amqp.CommandInvalid)
}
