"""Small tools that know nothing of support vector machines."""
