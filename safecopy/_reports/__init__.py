"""A hazard, in words and in a picture. Read it in this order:

    model                              what a report says, as plain data
    sources, names, advice, explain    from a hazard to a report
    storyboard, pictures               from the tracker's journal to a picture
    text, console, warning             reports as text, printed or issued as a warning
    shapes, document                   as JSON, and back
    markup, arrows, diagram, page      as HTML
    files                              writing either to a file
    merging, command                   `safecopy report`

It knows nothing of the running program: `runtime.naming` finds the names that it is given.
"""
