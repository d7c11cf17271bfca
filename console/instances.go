package console

import (
	"net/http"
	"net/url"
	"slices"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/message"
)

type instancesPage struct {
	Instances []admin.Instance
	Builds    []admin.Build
	Running   int
	// Uneven are the handlers that some running instance lacks.
	Uneven []admin.Handler
}

func (c *console) instances(r *http.Request, _ url.Values) (view, error) {
	deployment, err := c.Admin.Deployment(r.Context())
	if err != nil {
		return view{}, err
	}
	page := instancesPage{
		Instances: deployment.Instances,
		Builds:    deployment.Builds,
		Uneven:    slices.DeleteFunc(deployment.Handlers, func(h admin.Handler) bool { return h.State == admin.HandlerOnAll }),
	}
	for _, instance := range page.Instances {
		if instance.State == admin.InstanceRunning {
			page.Running++
		}
	}
	return view{Template: "instances", Tab: "instances", Heading: "Instances", Data: page, Live: true}, nil
}

// forgetQuestion names one of a handler and an instance.
type forgetQuestion struct {
	Handler, Instance string
	// OnlyThere are the handlers that go with the instance.
	OnlyThere []string
}

func forgetQuestionIn(query url.Values) (forgetQuestion, error) {
	question := forgetQuestion{Handler: query.Get("handler"), Instance: query.Get("instance")}
	if (question.Handler == "") == (question.Instance == "") {
		return question, message.Errorf(message.InvalidArgument, "name either a handler or an instance")
	}
	return question, nil
}

func (c *console) askToForget(r *http.Request, query url.Values) (view, error) {
	question, err := forgetQuestionIn(query)
	if err != nil {
		return view{}, err
	}
	deployment, err := c.Admin.Deployment(r.Context())
	if err != nil {
		return view{}, err
	}
	if question.Handler != "" {
		_, err = deployment.Handler(question.Handler)
	} else {
		_, err = deployment.Instance(question.Instance)
		question.OnlyThere = deployment.OnlyOn(question.Instance)
	}
	return view{Template: "forget_question", Tab: "instances", Heading: "Instances", Data: question}, err
}

func (c *console) forget(r *http.Request, query url.Values) (location string, err error) {
	question, err := forgetQuestionIn(query)
	if err != nil {
		return "", err
	}
	kind, name, forget := "handler", question.Handler, c.Admin.ForgetHandler
	if name == "" {
		kind, name, forget = "instance", question.Instance, c.Admin.ForgetInstance
	}
	err = c.once(r, func() error { return forget(r.Context(), name) }, "removed an entry from the registry", kind, name)
	return "instances?done=forgot-" + kind, err
}
