package bus

func (t *target) SealsInTransaction() bool { return t.seals && t.run.Transactional }
