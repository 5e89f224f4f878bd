"""FAS-MTFL: sparse multi-task regression with a feature graph (Cao et al.)."""
