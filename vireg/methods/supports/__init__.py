"""Routes in the space of supports, for a spike and a centred normal slab. docs/supports.md explains them."""
