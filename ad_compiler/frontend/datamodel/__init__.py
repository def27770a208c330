"""Python's data model: attributes, operators, subscripts, containers, iteration and text."""
