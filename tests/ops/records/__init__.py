from ops.records import arrays, elementwise, neural, reductions, updates

RECORDS = [
    record
    for topic in (elementwise, arrays, reductions, neural, updates)
    for record in topic.RECORDS
]
