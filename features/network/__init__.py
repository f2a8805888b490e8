"""Features from a frozen, pretrained network. Running it needs the `deep` extra; importing this does not."""
