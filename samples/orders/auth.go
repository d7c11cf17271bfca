package main

import (
	"strings"

	"github.com/gulobus/gulo/message"
)

// demoCaller is for demonstration only: it believes whatever name follows
// "Bearer ". A real service verifies a token here.
func demoCaller(authorization []string, reading bool) (message.Caller, error) {
	if len(authorization) == 1 {
		if scheme, name, _ := strings.Cut(authorization[0], " "); strings.EqualFold(scheme, "Bearer") && strings.TrimSpace(name) != "" {
			return message.Caller{ID: strings.TrimSpace(name)}, nil
		}
	}
	if reading {
		return message.Caller{}, nil
	}
	return message.Caller{}, message.Errorf(message.Unauthenticated, `a write needs the header "Authorization: Bearer NAME"`)
}
