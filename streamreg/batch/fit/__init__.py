"""`streamreg fit`: from a file's rows to what is printed."""
