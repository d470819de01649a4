"""The texts that stand for a missing value, when converting and when serving alike."""

# What `astype(str)` makes of a missing value, and what R, spreadsheets and databases write.
PRINTED_NA = ("nan", "NaT", "<NA>")
WRITTEN_NA = (*PRINTED_NA, "NA", "N/A", "n/a", "#N/A", "NaN", "null", "NULL", r"\N")

# In a text column only these are missing for certain: "NA" can be a real category.
MISSING_TEXT = ("", "?")
MISSING_NUMBER = (*MISSING_TEXT, *WRITTEN_NA, "None")
