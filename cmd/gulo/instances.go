package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/internal/display"
)

type instancesCommand struct {
	List   instancesList   `cmd:"" default:"withargs" help:"List the instances, and the handlers that only some have. This is the default."`
	Forget instancesForget `cmd:"" help:"Forget a handler or an instance that is gone for good."`
}

type instancesList struct{}

func (instancesList) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	deployment, err := a.Deployment(ctx)
	if err != nil {
		return err
	}
	return term.print(deployment, func(p *page) {
		if len(deployment.Instances) == 0 {
			p.line("No instance has recorded itself in this store yet.")
			return
		}
		describeInstances(p, deployment.Instances)
		p.line("")
		describeBuilds(p, deployment.Builds)
		if len(deployment.Handlers) > 0 {
			p.line("")
			describeHandlers(p, deployment)
		}
	})
}

func describeInstances(p *page, instances []admin.Instance) {
	rows := [][]string{{"INSTANCE", "HOST", "BUILD", "STATE", "STARTED", "SEEN", "HANDLERS"}}
	for _, i := range instances {
		rows = append(rows, []string{
			i.ID, i.Host, i.Build, string(i.State), display.Relative(i.StartedAt), display.Relative(i.SeenAt), display.Count(len(i.Handlers)),
		})
	}
	p.table(rows)
}

func describeBuilds(p *page, builds []admin.Build) {
	rows := [][]string{{"BUILD", "RUNNING", "SILENT", "FIRST STARTED", "LAST SEEN"}}
	for _, b := range builds {
		rows = append(rows, []string{b.Name, display.Count(b.Running), display.Count(b.Silent), display.Relative(b.StartedAt), display.Relative(b.SeenAt)})
	}
	p.table(rows)
}

func describeHandlers(p *page, deployment admin.Deployment) {
	running := 0
	for _, instance := range deployment.Instances {
		if instance.State == admin.InstanceRunning {
			running++
		}
	}
	rows := [][]string{{"HANDLER", "RUNNING ON", "BUILDS"}}
	for _, handler := range deployment.Handlers {
		where := string(handler.State)
		switch handler.State {
		case admin.HandlerOnSome:
			where = fmt.Sprintf("only %d of %d", handler.Running, running)
		case admin.HandlerOnNone:
			where = "none, last seen " + display.Relative(handler.SeenAt)
		case admin.HandlerOnAll, admin.HandlerRetired:
		}
		rows = append(rows, []string{handler.Operation, where, strings.Join(handler.Builds, ", ")})
	}
	p.table(rows)
}

type instancesForget struct {
	Name name `arg:"" help:"A handler's operation, such as orders.placed/receipt, or an instance's id."`
}

type forgottenJSON struct {
	Instance string   `json:"instance,omitempty"`
	Handlers []string `json:"handlers"`
}

func (c instancesForget) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	deployment, err := a.Deployment(ctx)
	if err != nil {
		return err
	}
	target := string(c.Name)
	instance, noInstance := deployment.Instance(target)
	handler, noHandler := deployment.Handler(target)
	kind, forget, forgotten := "handler", a.ForgetHandler, forgottenJSON{Handlers: []string{target}}
	switch {
	case noInstance != nil && noHandler != nil:
		return fmt.Errorf("a handler or instance named %q was %w: see gulo instances", target, admin.ErrNotFound)
	case instance.State == admin.InstanceRunning || handler.Running > 0:
		return usage("%q is still running: stop it first", target)
	case noInstance == nil:
		kind, forget, forgotten = "instance", a.ForgetInstance, forgottenJSON{Instance: target, Handlers: deployment.OnlyOn(target)}
	}

	err = term.confirm(ctx, func(p *page) {
		for _, operation := range forgotten.Handlers {
			p.line("%s will get no more deliveries, and those that wait for it will become dead letters.", operation)
		}
		p.line("Forget the %s %s?", kind, target)
	})
	if err != nil {
		return err
	}
	err = forget(ctx, target)
	if err != nil {
		return err
	}
	return term.print(forgotten, func(p *page) { p.line("Forgot the %s %s.", kind, target) })
}
