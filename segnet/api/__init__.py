"""The public verbs, each of which joins the parts below."""
