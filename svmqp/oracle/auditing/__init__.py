"""Judge another solver's answer against the verified optimum."""
