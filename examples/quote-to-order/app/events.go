package app

import "github.com/postern/postern/core/contract"

// Quote is an offer to a customer.
type Quote struct {
	ID       string `json:"id" db:"id"`
	Customer string `json:"customer" db:"customer"`
	Cents    int64  `json:"cents" db:"cents"`
	Status   string `json:"status" db:"status"`
	Version  int64  `json:"version" db:"version"`
}

// Order is what an accepted quote becomes.
type Order struct {
	ID       string `json:"id"`
	QuoteID  string `json:"quoteId"`
	Customer string `json:"customer"`
	Cents    int64  `json:"cents"`
}

// fulfilment names the order whose process has ended.
type fulfilment struct {
	OrderID string `json:"orderId"`
}

// The events that pass between the services.
var (
	quoteAccepted = contract.Define[Quote]("QuoteAccepted", 1).WithSchema(`{
		"type": "object",
		"required": ["id", "customer", "cents"],
		"properties": {
			"id": {"type": "string", "minLength": 1},
			"customer": {"type": "string", "minLength": 1},
			"cents": {"type": "integer", "minimum": 1}
		}
	}`)
	orderCreated      = contract.Define[Order]("OrderCreated", 1)
	orderFulfilled    = contract.Define[fulfilment]("OrderFulfilled", 1)
	orderConfirmation = contract.Define[Order]("OrderConfirmation", 1)
)

// The events that stay in the order service.
var (
	chargeRequested = contract.Define[Order]("ChargeRequested", 1)
	refundRequested = contract.Define[Order]("RefundRequested", 1)
	paymentOverdue  = contract.Define[Order]("PaymentOverdue", 1)
)
