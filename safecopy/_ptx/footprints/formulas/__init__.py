"""footprints/formulas"""
