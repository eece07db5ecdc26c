"""Everything of the extension but its panel. It needs neither Qt nor any package that Slicer lacks."""
