"""The experiments of the chapter on comparing decimals."""
