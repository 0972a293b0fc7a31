"""Steps that choose, repeat or pair whole rows: joins, unnesting and distinct rows."""
