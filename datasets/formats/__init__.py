"""One module per annotation format. Boxes are converted to seldet's coordinate convention only here."""
