"""Files and tables as people keep them, and what each column is for."""
