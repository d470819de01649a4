"""Which split, client and place each row gets: pure functions of arrays and a seed."""
