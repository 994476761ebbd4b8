"""footprints/interpreter"""
