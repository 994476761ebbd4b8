"""Turns hazards into reports, and shows or stores reports as text, JSON or HTML.
It never inspects the running program: the caller supplies the names of the program's variables.

A good order to read the modules in:

    model                           what a report says, as plain data
    sources, names                  source text, and names for buffers, streams and events
    near_misses, notes              the notes of a report
    statements, wait_code, fixes    where a fix goes, its code, and its words
    explain                         from a hazard to a `Report`
    picture_rows, pictures          from the tracker's journal to a `Picture`
    text, warning, console          reports as text, and how text is issued or printed
    json_validation, json_format    results to JSON and back
    html                            results as an HTML page
    sarif, annotations              results for code scanning, and for GitHub Actions
    fingerprints, baseline          recognizing a finding in later runs, and accepting it
    files, merging                  writing a report file, and merging several results
"""
