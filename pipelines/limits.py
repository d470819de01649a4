"""What a conversion refuses, because the job could not hold it."""

ROW_BYTES = 64 * 2**20  # of one stored row, or one line of text
COLUMNS = 2**18
CLIENTS = 2**20
CLASSES = 2**17
LABEL_COUNTS = 2**28  # clients × classes
