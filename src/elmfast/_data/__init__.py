"""What users pass in, as checked blocks of float64 rows."""
