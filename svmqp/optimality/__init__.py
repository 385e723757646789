"""Judge an answer from the user's data alone. Nothing here knows how it was found."""
