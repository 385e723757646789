"""Other libraries' fitted models. Their conventions and traps stay in this folder."""
