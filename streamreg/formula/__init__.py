"""R formulas: the tokenizer, the parser and the design matrix."""
