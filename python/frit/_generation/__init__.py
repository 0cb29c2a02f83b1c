"""What `frit.transformers` is made of."""
