"""Proximal Newton steps on terms, and the KKT equations that finish them."""
