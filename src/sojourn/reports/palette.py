"""Colours for categories. All but the purple are Okabe and Ito's, for colour-blind readers."""

# The last two are the likeliest to be taken for a pale shade of another.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#5b4a8a", "#56b4e9", "#f0e442")
GREY = "#b8bfc9"
