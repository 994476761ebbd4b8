"""Renders results as one self-contained HTML page.
Each finding gets a diagram of the streams and waits that led up to it.
"""
