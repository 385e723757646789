"""Derive the Lagrangian dual of any convex QP."""
