"""Each benchmark is a function that takes one turn, and gives its figures by their labels."""
