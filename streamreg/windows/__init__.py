"""Windows select the rows that a fit covers. Each holds many series, and never subtracts a row."""
