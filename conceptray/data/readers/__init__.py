"""From a table, a folder or a public dataset to one manifest."""
