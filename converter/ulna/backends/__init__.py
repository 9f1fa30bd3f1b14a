"""Backends, which turn subgraphs into precompiled layers."""
