package work

// ImplyTransaction offers the handler a transaction that its author did not ask
// for, so that leaving it unused is no mistake to warn of.
func (h *Handler) ImplyTransaction() {
	if !h.Transactional {
		h.Transactional = true
		h.usageSeen.Store(true)
	}
}
