"""What `stoke_prep` and `stoke_train` both need and that knows nothing of graphs. All of it is internal."""
