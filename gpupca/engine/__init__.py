"""From a source to certified eigenpairs. Only `model`, `summary` and `dataset` call it."""
