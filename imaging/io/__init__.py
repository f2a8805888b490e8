"""Image decoding: file formats, channels, tone mapping and resizing."""
