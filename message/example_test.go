package message_test

import (
	"errors"
	"fmt"

	"github.com/gulobus/gulo/message"
)

// snippet:start message

type PayInvoice struct {
	Invoice string `json:"invoice"`
	Cents   int64  `json:"cents" minimum:"1"`
}

func (PayInvoice) MessageName() string { return "billing.pay-invoice" }

// snippet:end

// snippet:start optional

func (p PayInvoice) Validate() error {
	if p.Cents < 1 {
		return errors.New("cents must be positive")
	}
	return nil
}

func (p PayInvoice) DeduplicationKey() string { return p.Invoice }

// snippet:end

func ExampleName() {
	fmt.Println(message.Name(PayInvoice{}))
	fmt.Println(message.Name(42))
	// Output:
	// billing.pay-invoice <nil>
	//  message type int has no name: give it a MessageName() string method
}

func ExampleEnvelope_Decode() {
	envelope := message.Envelope{Name: "billing.pay-invoice", Body: []byte(`{"invoice": "A-42", "cents": 500}`)}
	var pay PayInvoice
	err := envelope.Decode(&pay)
	fmt.Println(pay, err)
	// Output: {A-42 500} <nil>
}

func ExamplePublic() {
	for _, err := range []error{
		message.Errorf(message.NotFound, "there is no invoice %s", "A-42"),
		errors.New("dial the database: connection refused"),
	} {
		public := message.Public(err)
		fmt.Println(public.Code, public.Text)
	}
	// Output:
	// NOT_FOUND there is no invoice A-42
	// INTERNAL internal error
}
