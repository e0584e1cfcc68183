"""Carries deeds out, and says how they went. It decides nothing."""
