"""Flax Linen layers."""
