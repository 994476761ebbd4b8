"""Lists, deques, dicts and sets, whose items are followed one by one.

contents    a container's entries: reading them on the current path, adding and forgetting them
stand_ins   an item of which only the form is known
lists       items by position
dicts       items by key
"""
