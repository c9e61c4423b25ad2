"""Colours for categories. The first seven are Okabe and Ito's, which suit colour-blind readers."""

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", "#f0e442", "#5b4a8a")
GREY = "#b8bfc9"
