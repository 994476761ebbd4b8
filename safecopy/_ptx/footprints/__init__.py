"""footprints"""
