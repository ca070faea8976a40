"""Users' data in, arrays out: the only code that knows dataframes."""
