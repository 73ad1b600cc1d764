"""The private ops that decode an R-CNN's candidates."""
