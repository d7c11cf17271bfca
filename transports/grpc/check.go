package gulogrpc

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/fingerprint"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/observe"
)

var metadataName = regexp.MustCompile(`^[0-9a-z_.-]+$`)

// namedPolicy is one call of Dedup.
type namedPolicy struct {
	name   string
	policy dedup.Policy
}

// checker binds policies to RPCs at start-up, and collects all that is wrong.
type checker struct {
	options  *InterceptorOptions
	observer *observe.Observer
	engine   *dedup.Engine

	policies map[string]dedup.Policy
	// seen holds the names of the RPCs so far, and of their services.
	seen     map[string]bool
	problems []error
}

func newChecker(options InterceptorOptions, observer *observe.Observer, engine *dedup.Engine, policies []namedPolicy) *checker {
	c := &checker{options: &options, observer: observer, engine: engine, policies: map[string]dedup.Policy{}, seen: map[string]bool{}}
	for _, p := range policies {
		if _, twice := c.policies[p.name]; twice {
			c.report(p.name, errors.New("it has two policies: keep one"))
		}
		c.policies[p.name] = p.policy
	}
	if options.IdempotentWindow < 0 {
		c.report("option IdempotentWindow", errors.New("it is negative: make it positive, or zero for the default"))
	}
	return c
}

func (c *checker) report(subject string, err error) {
	if err != nil {
		c.problems = append(c.problems, fmt.Errorf("gRPC %s: %w", subject, err))
	}
}

// method gives an RPC its own policy, or else its service's.
func (c *checker) method(s signature) *method {
	if c.seen[s.name] {
		c.report(s.name, errors.New("it is registered twice: keep one"))
	}
	c.seen[s.name], c.seen[s.service()] = true, true
	policy, own := c.policies[s.name]
	if !own {
		policy = c.policies[s.service()]
	}

	m := newMethod(s, c.options, c.observer, policy.Rules().Header)
	if policy.Rules().Kind == dedup.KindOff {
		return m
	}
	var err error
	m.edge.Guard, err = c.engine.Guard(dedup.Operation{
		Name: s.name, Stream: s.shape != handler.Unary, Header: m.header, IdempotentWindow: c.options.IdempotentWindow,
	}, policy)
	if err != nil && !own {
		err = fmt.Errorf("%w (the policy is its service's, which one on the RPC overrides)", err)
	}
	c.report(s.name, err)
	c.report(s.name, checkHeader(m.header))

	if policy.Rules().Kind == dedup.KindIdempotent && s.shape == handler.Unary {
		c.requireCaller(m)
		if s.request == nil {
			err = errors.New("an Idempotent policy must know its messages, but no generated protobuf code describes it: use dedup.Deduplicated")
		} else {
			m.fingerprint, err = fingerprint.For(s.request)
		}
		c.report(s.name, err)
	}
	return m
}

// requireCaller is for an RPC that may answer with a stored reply.
func (c *checker) requireCaller(m *method) {
	if c.options.Caller == nil && !c.options.Anonymous && !m.edge.NeedsCaller {
		c.report(m.name, errors.New("its Idempotent policy would give one caller's reply to another: set the option Caller, or else Anonymous"))
	}
	m.edge.NeedsCaller = !c.options.Anonymous
}

// finish returns the problems, with one for each policy that found no RPC.
func (c *checker) finish() []error {
	for name := range c.policies {
		if !c.seen[name] {
			c.report(name, errors.New(`it has a policy, but no such RPC or service is registered: register it, or mend its name, `+
				`which is "/package.Service/Method" for an RPC and "package.Service" for a service`))
		}
	}
	return c.problems
}

func checkHeader(name string) error {
	if !metadataName.MatchString(name) || strings.HasPrefix(name, "grpc-") {
		return fmt.Errorf(`%q cannot be the name of metadata: use letters, digits and "-_.", and do not begin with "grpc-"`, name)
	}
	return nil
}
